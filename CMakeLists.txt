# Builds the C library with Cargo, for a project that uses FetchContent or add_subdirectory. See docs/c-install.md.
cmake_minimum_required(VERSION 3.16...3.25)
project(gpu-runtime LANGUAGES NONE)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "gpu-runtime's C library is built only for Linux, not for ${CMAKE_SYSTEM_NAME}.")
endif()
if(CMAKE_SYSTEM_PROCESSOR AND NOT CMAKE_SYSTEM_PROCESSOR STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
  message(FATAL_ERROR "gpu-runtime cannot be cross-compiled. "
    "Use an archive that `cargo xtask dist` made on ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

set(GPU_RUNTIME_CARGO_PROFILE release CACHE STRING "The Cargo profile that builds gpu-runtime, in every build type")
set(GPU_RUNTIME_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "The folder in which Cargo builds gpu-runtime")

set(crate "${PROJECT_SOURCE_DIR}/crates/gpu-capi")
set(prefix "${PROJECT_BINARY_DIR}/prefix")

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Cargo.toml)
file(READ Cargo.toml manifest)
string(REGEX MATCH "\nversion = \"([^\"]+)\"" line "${manifest}")
set(VERSION "${CMAKE_MATCH_1}")
string(REGEX MATCH "\nrust-version = \"([^\"]+)\"" line "${manifest}")
set(rust_version "${CMAKE_MATCH_1}")

# Find a Cargo that is new enough, and the platform that it runs on.
string(CONCAT advice "Install Rust ${rust_version} or later from https://rustup.rs, set GPU_RUNTIME_CARGO to the path "
  "of its cargo, or use a gpu-runtime archive, which needs no Rust.")
find_program(GPU_RUNTIME_CARGO cargo PATHS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin"
  DOC "The cargo that builds gpu-runtime" NO_CMAKE_FIND_ROOT_PATH)
if(NOT GPU_RUNTIME_CARGO)
  message(FATAL_ERROR "gpu-runtime is built with Cargo, which was not found. ${advice}")
endif()
execute_process(COMMAND "${GPU_RUNTIME_CARGO}" --version --verbose WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  RESULT_VARIABLE status OUTPUT_VARIABLE about ERROR_VARIABLE errors)
if(NOT about MATCHES "release: ([0-9.]+).*host: ([^\n]+)")
  message(FATAL_ERROR "${GPU_RUNTIME_CARGO} did not report its version (${status}). ${advice}\n${errors}")
endif()
set(cargo_version "${CMAKE_MATCH_1}")
set(platform "${CMAKE_MATCH_2}")
if(cargo_version VERSION_LESS rust_version)
  message(FATAL_ERROR "${GPU_RUNTIME_CARGO} is version ${cargo_version}, which is too old for gpu-runtime. ${advice}")
endif()

# The prefix gets the layout of an installation. Everything but the libraries is there once CMake has configured.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${crate}/include" "${crate}/include/*")
foreach(header IN LISTS headers)
  configure_file("${crate}/include/${header}" "${prefix}/include/gpu-runtime/${header}" COPYONLY)
endforeach()
foreach(file pkgconfig/gpu-runtime.pc
    cmake/gpu-runtime/gpu-runtime-config.cmake cmake/gpu-runtime/gpu-runtime-config-version.cmake)
  get_filename_component(name "${file}" NAME)
  configure_file("${crate}/install/${name}" "${prefix}/lib/${file}" @ONLY)
endforeach()

get_filename_component(target_dir "${GPU_RUNTIME_CARGO_TARGET_DIR}" ABSOLUTE BASE_DIR "${CMAKE_BINARY_DIR}")
if(GPU_RUNTIME_CARGO_PROFILE STREQUAL "dev")
  set(built "${target_dir}/${platform}/debug")
else()
  set(built "${target_dir}/${platform}/${GPU_RUNTIME_CARGO_PROFILE}")
endif()
set(cargo_outputs "${built}/libgpu_capi.so" "${built}/libgpu_capi.a")

# Only Cargo knows which files the library depends on, so it runs in every build. It runs in the source folder, where it
# finds .cargo/config.toml. `--target` fixes the output's path, which a user's `build.target` setting would change.
# Make names its job server in MAKEFLAGS but does not let this command use it, and Cargo would warn of that.
add_custom_target(gpu-runtime-cargo
  COMMAND "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS --unset=MFLAGS
    "${GPU_RUNTIME_CARGO}" build --locked --package gpu-capi --features hip
    --profile "${GPU_RUNTIME_CARGO_PROFILE}" --target "${platform}" --target-dir "${target_dir}"
  BYPRODUCTS ${cargo_outputs}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Building gpu-runtime with Cargo"
  USES_TERMINAL VERBATIM)

set(libraries "${prefix}/lib/libgpu_runtime.so.1" "${prefix}/lib/libgpu_runtime.a")
add_custom_command(OUTPUT ${libraries}
  COMMAND sh "${crate}/install/libraries.sh" "${built}" "${prefix}/lib"
  DEPENDS ${cargo_outputs} "${crate}/install/libraries.sh"
  COMMENT "Making libgpu_runtime"
  VERBATIM)
add_custom_target(gpu-runtime-libraries ALL DEPENDS ${libraries})
add_dependencies(gpu-runtime-libraries gpu-runtime-cargo)

include("${crate}/install/subproject.cmake")
gpu_runtime_provide("${prefix}" gpu-runtime-libraries)
