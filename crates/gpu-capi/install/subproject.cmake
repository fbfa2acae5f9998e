# Gives a parent project the targets of find_package(gpu-runtime), from the source tree or from an archive.

option(GPU_RUNTIME_INSTALL "Let `cmake --install` install gpu-runtime" ON)

# `prefix` holds `include` and `lib`. Any further arguments are the targets that build the libraries.
function(gpu_runtime_provide prefix)
  if(TARGET gpu-runtime::shared)
    message(FATAL_ERROR "gpu-runtime::shared is already defined, by find_package or by another copy of gpu-runtime. "
      "Add this copy only `if(NOT TARGET gpu-runtime::shared)`.")
  endif()
  include("${prefix}/lib/cmake/gpu-runtime/gpu-runtime-config.cmake")
  foreach(library gpu-runtime::shared gpu-runtime::static)
    set_target_properties(${library} PROPERTIES IMPORTED_GLOBAL TRUE)
    if(ARGN)
      add_dependencies(${library} ${ARGN})
    endif()
  endforeach()

  if(NOT GPU_RUNTIME_INSTALL)
    return()
  endif()
  if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    install(DIRECTORY "${prefix}/include" "${prefix}/lib" DESTINATION . USE_SOURCE_PERMISSIONS)
  else()
    # A parent project needs only the file that its programs load.
    include(GNUInstallDirs)
    install(PROGRAMS "${prefix}/lib/libgpu_runtime.so.1" TYPE LIB)
  endif()
endfunction()
