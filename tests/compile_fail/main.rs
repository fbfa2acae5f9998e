//! Borrow and type rules, shown by programs that must not compile.

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("compile_fail/cases/*.rs");
}
