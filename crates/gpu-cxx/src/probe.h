// An instance of gpu_signature has a kernel's parameters, and their sizes and alignments, in its symbol.
template <class T> struct gpu_shared_array;
template <class T, class = void> struct gpu_size { enum { bytes = 0, alignment = 0 }; };
template <class T> struct gpu_size<T, decltype(void(sizeof(T)))> { enum { bytes = sizeof(T), alignment = alignof(T) }; };
template <class T> struct gpu_element : gpu_size<T> {};
template <class T> struct gpu_element<T*> : gpu_size<T> {};
template <class T> struct gpu_element<gpu_shared_array<T>> : gpu_size<T> {};
template <class T, int bytes, int alignment> struct gpu_param {};
template <class... T> struct gpu_list {};
template <class... T> GPU_PROBE_FUNCTION gpu_list<gpu_param<T, gpu_element<T>::bytes, gpu_element<T>::alignment>...> gpu_params(void (*)(T...));
template <int index, class Params> GPU_PROBE_KERNEL void gpu_signature() {}
