//! The C declarations of mirrored types.

use std::collections::HashSet;

use super::Mirror;

type Declare = fn(&mut Declarations) -> String;

/// C that is being put together. Only derived code uses it.
#[derive(Debug, Default)]
pub struct Declarations {
    text: String,
    seen: HashSet<String>,
    /// Structs that have only been pointed to so far.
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

    /// Adds `code` unless it is there, or in other declarations that these are joined to.
    pub(super) fn once(&mut self, key: &str, code: &str) {
        if self.seen.insert(key.to_owned()) {
            self.text += &format!("#ifndef MIRROR_{key}\n#define MIRROR_{key}\n{code}\n#endif\n");
        }
    }

    /// Names a struct now, and has `declare` complete it later.
    pub fn announce_struct(&mut self, name: &str, declare: Declare) -> String {
        if !self.seen.contains(name) {
            self.once(name, &format!("typedef struct {name} {name};"));
            self.pending.push(declare);
        }
        name.to_owned()
    }

    /// Completes a struct, and has the compiler check that it has `size`.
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
            // Outside the guard, so that a second type of the same name is caught if its size differs.
            let check = format!(
                "typedef char {name}_must_have_{size}_bytes[sizeof({name}) == {size} ? 1 : -1];"
            );
            self.once(&format!("{name}_{size}"), &check);
        }
        name.to_owned()
    }
}
