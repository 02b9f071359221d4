// The report of one profile.

byId("heading").textContent = data.name || data.heading;
if (data.name) byId("system").textContent = data.heading;
showProfile(data);
