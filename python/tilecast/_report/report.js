// The report of one profile.

byId("heading").textContent = data.heading;
showProfile(data);
