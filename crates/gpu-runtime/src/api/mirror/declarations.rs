//! The C declarations of mirrored types.

use std::collections::HashSet;

use super::Mirror;

/// Adds a type's C declaration, and returns the type's C name.
type Declare = fn(&mut Declarations) -> String;

/// Collects the C declarations of a type and of the types in it. Only the code that `derive(Mirror)` generates uses it.
#[derive(Debug, Default)]
pub struct Declarations {
    text: String,
    seen: HashSet<String>,
    /// Structs that have a forward declaration and still need a definition.
    pending: Vec<Declare>,
}

impl Declarations {
    pub(super) fn of<T: Mirror>() -> String {
        let mut all = Self { pending: vec![T::declare], ..Self::default() };
        while let Some(declare) = all.pending.pop() {
            declare(&mut all);
        }
        all.text + "#line 1\n"
    }

    /// Adds `code` unless `key` was added before. An include guard does the same when the user concatenates the
    /// declarations of several types.
    pub(super) fn once(&mut self, key: &str, code: &str) {
        if self.seen.insert(key.to_owned()) {
            self.text += &format!("#ifndef MIRROR_{key}\n#define MIRROR_{key}\n{code}\n#endif\n");
        }
    }

    /// Adds a forward declaration of a struct, and queues `declare` to define it later.
    pub fn announce_struct(&mut self, name: &str, declare: Declare) -> String {
        if !self.seen.contains(name) {
            self.once(name, &format!("typedef struct {name} {name};"));
            self.pending.push(declare);
        }
        name.to_owned()
    }

    /// Adds the definition of a struct, and a compile-time check that its size is `size`.
    pub fn declare_struct(
        &mut self,
        name: &str,
        size: usize,
        fields: &[(&str, Declare)],
    ) -> String {
        self.once(name, &format!("typedef struct {name} {name};"));
        let key = format!("{name}_FIELDS");
        if !self.seen.contains(&key) {
            let fields: String = fields
                .iter()
                .map(|(field, declare)| format!("    {} {field};\n", declare(self)))
                .collect();
            self.once(&key, &format!("struct {name} {{\n{fields}}};"));
            // The check is outside the definition's include guard, so that it catches a second type with the same name
            // and a different size.
            let check = format!(
                "typedef char {name}_must_have_{size}_bytes[sizeof({name}) == {size} ? 1 : -1];"
            );
            self.once(&format!("{name}_{size}"), &check);
        }
        name.to_owned()
    }
}
