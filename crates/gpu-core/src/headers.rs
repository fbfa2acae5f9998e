//! The headers that the runtime supplies to kernels. This module is internal to `gpu-runtime`'s backends.
//!
//! Their text is part of the kernel cache's key, so even editing a comment in one makes every cached kernel miss.

/// A header's name, as `#include` spells it, and its text.
pub type Header = (&'static str, &'static str);

/// The runtime's own headers. They need the prelude, so only portable C can include them.
pub const PORTABLE: [Header; 4] = [
    ("gpu/group.h", include_str!("../include/gpu/group.h")),
    ("gpu/half.h", include_str!("../include/gpu/half.h")),
    ("gpu/random.h", include_str!("../include/gpu/random.h")),
    ("gpu/vector.h", include_str!("../include/gpu/vector.h")),
];

/// `<assert.h>`. The host's compiler needs it too, because the system's own would abort the process.
pub const ASSERT: Header = ("assert.h", include_str!("../include/c/assert.h"));

/// The C99 headers, for compilers that have no C library.
pub const STANDARD: [Header; 8] = [
    ASSERT,
    ("float.h", include_str!("../include/c/float.h")),
    ("limits.h", include_str!("../include/c/limits.h")),
    ("math.h", include_str!("../include/c/math.h")),
    ("stdbool.h", include_str!("../include/c/stdbool.h")),
    ("stddef.h", include_str!("../include/c/stddef.h")),
    ("stdint.h", include_str!("../include/c/stdint.h")),
    ("stdio.h", include_str!("../include/c/stdio.h")),
];
