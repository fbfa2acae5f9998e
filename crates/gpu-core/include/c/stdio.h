// Every compiler declares printf itself.
#ifndef GPU_STDIO_H
#define GPU_STDIO_H

#include <stddef.h>

#endif
