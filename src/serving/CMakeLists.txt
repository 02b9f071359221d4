tilecast_library(serving USES runtime profiler LINKS nlohmann_json::nlohmann_json)
tilecast_embed(serving stacks)
