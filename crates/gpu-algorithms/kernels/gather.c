// Copies the elements that `indices` name. It counts the indices that are out of range, and skips them.
#include "elements.h"

// An index is read as unsigned, and `limit` is low enough to exclude negative ones. Each item copies one word at a time.
GROUP_KERNEL(4) gather_words(GLOBAL Word* __restrict__ out, GLOBAL u64* invalid, GLOBAL const Word* __restrict__ x,
                             GLOBAL const Bits* __restrict__ indices, u64 limit, u64 words, u64 part_len) {
    BEGIN_KERNEL
    u32 skipped = 0;
    FOR_INDICES(at, words, part_len) {
        const u64 index = indices[at / WORDS];
        if (index < limit) out[at] = x[index * WORDS + at % WORDS];
        else skipped += at % WORDS == 0;
    }
    if (skipped) add_to_counter(invalid, skipped);
}
