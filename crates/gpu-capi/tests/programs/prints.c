// A program that knows nothing of GPUs, into which replaced_malloc.c is preloaded.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
    char* volatile text = malloc(8);
    strcpy(text, "printed");
    text = realloc(text, 100000);
    puts(text);
    free(text);
}
