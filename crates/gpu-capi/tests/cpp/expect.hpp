// Assertions that work in both error modes.
#pragma once

#include <gpu_runtime.hpp>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

#define HOLDS(...) ((__VA_ARGS__) ? void() : stop(__FILE__, __LINE__, #__VA_ARGS__))
// Checks that the statement fails with GPURT_ERROR_<error>, and with a message that contains `words`.
#define FAILS(error, words, ...) \
    expect_failure(failure_of([&] { __VA_ARGS__; }), GPURT_ERROR_##error, words, __FILE__, __LINE__)

[[noreturn]] inline void stop(const char* file, int line, const char* text) {
    std::fprintf(stderr, "%s:%d: %s\n", file, line, text);
    std::_Exit(2);
}

inline void expect_failure(const std::optional<gpurt::Error>& error, gpurt_error_t code, const char* words,
                           const char* file, int line) {
    if (!error) stop(file, line, "the statement succeeded");
    if (error->code() != code || std::strstr(error->what(), words) == nullptr) stop(file, line, error->what());
}

template <class Function>
static std::optional<gpurt::Error> failure_of(Function function) {
#ifdef GPURT_NO_EXCEPTIONS
    gpurt::ErrorScope scope;
    function();
    return scope.take();
#else
    try {
        function();
    } catch (const gpurt::Error& error) {
        return error;
    }
    return std::nullopt;
#endif
}
