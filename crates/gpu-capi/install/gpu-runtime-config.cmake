# Defines gpu-runtime::shared and gpu-runtime::static.
if(NOT TARGET gpu-runtime::shared)
  get_filename_component(_gpu_runtime "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(gpu-runtime::shared SHARED IMPORTED)
  set_target_properties(gpu-runtime::shared PROPERTIES
    IMPORTED_LOCATION "${_gpu_runtime}/lib/libgpu_runtime.so.1"
    IMPORTED_SONAME libgpu_runtime.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_gpu_runtime}/include/gpu-runtime")
  add_library(gpu-runtime::static STATIC IMPORTED)
  set_target_properties(gpu-runtime::static PROPERTIES
    IMPORTED_LOCATION "${_gpu_runtime}/lib/libgpu_runtime.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_gpu_runtime}/include/gpu-runtime"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m")
  unset(_gpu_runtime)
endif()
