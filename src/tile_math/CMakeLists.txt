tilecast_library(tile_math USES isa LINKS hwy::hwy)

# Highway includes each of these again for each instruction set.
file(GLOB simd CONFIGURE_DEPENDS simd/*.cpp)
set_source_files_properties(${simd} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
