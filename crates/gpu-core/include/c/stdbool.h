// Every compiler has bool, true and false itself.
#ifndef GPU_STDBOOL_H
#define GPU_STDBOOL_H

#define __bool_true_false_are_defined 1

#endif
