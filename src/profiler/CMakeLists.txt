tilecast_library(profiler USES simulator host_ops LINKS nlohmann_json::nlohmann_json)
