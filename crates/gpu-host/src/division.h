// On x86, an integer division by zero, or of the lowest value by -1, raises SIGFPE. On a GPU it only gives some value.
// These assembler macros take the place of the division instructions, and skip the two cases. The compiler does not see
// them, so it optimises as usual. The `{disp8}` prefix changes nothing, but hides an instruction from its macro.
#if defined(__x86_64__) && defined(__linux__)
#define __GPU_GUARD_DIVISION(size, quotient, remainder)                                       \
    asm(".macro div" size " divisor:vararg\n"                                                 \
        "cmp" size " $0, \\divisor\n je .Lgpu_divided\\@\n"                                   \
        "{disp8} div" size " \\divisor\n"                                                     \
        ".Lgpu_divided\\@:\n.endm\n"                                                          \
        ".macro idiv" size " divisor:vararg\n"                                                \
        "cmp" size " $0, \\divisor\n jg .Lgpu_divide\\@\n je .Lgpu_divided\\@\n"              \
        "cmp" size " $-1, \\divisor\n jne .Lgpu_divide\\@\n"                                  \
        "neg" size " %" quotient "\n mov" size " $0, %" remainder "\n jmp .Lgpu_divided\\@\n" \
        ".Lgpu_divide\\@:\n{disp8} idiv" size " \\divisor\n"                                  \
        ".Lgpu_divided\\@:\n.endm\n");
__GPU_GUARD_DIVISION("b", "al", "ah")
__GPU_GUARD_DIVISION("w", "ax", "dx")
__GPU_GUARD_DIVISION("l", "eax", "edx")
__GPU_GUARD_DIVISION("q", "rax", "rdx")
#endif
