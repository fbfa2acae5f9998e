//! Follows a path through modules and `use` items to its definition.

use super::tree::{GLOB, Module, Segments, Tree, is_in_root_file};

/// The module that a path leads to, and the item in it unless the path names the module itself.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub module: Segments,
    pub item: Option<String>,
}

/// Returns the targets of a path that is written in the module `from`.
///
/// A path into another crate has no target. A path has several if it is a glob, or if `cfg` chooses between imports.
pub fn resolve(tree: &Tree, from: &[String], path: &[String]) -> Vec<Target> {
    Resolver { tree, following: Vec::new() }.resolve(from, path)
}

struct Resolver<'a> {
    tree: &'a Tree,
    /// The imports that are being followed, by module and index, so that a cycle of imports is not followed forever.
    following: Vec<(Segments, usize)>,
}

impl Resolver<'_> {
    /// Resolves a path that is written in the module `from`.
    fn resolve(&mut self, from: &[String], path: &[String]) -> Vec<Target> {
        match path[0].as_str() {
            "crate" => self.descend(&[], &path[1..]),
            "self" | "super" => self.descend(from, path),
            GLOB => Vec::new(),
            _ => self.look_up(from, path).unwrap_or_default(),
        }
    }

    /// Resolves the rest of a path that has reached `module`.
    fn descend(&mut self, module: &[String], path: &[String]) -> Vec<Target> {
        let target = Target { module: module.to_vec(), item: path.first().cloned() };
        match path.first().map(String::as_str) {
            None => vec![target],
            Some("self") => self.descend(module, &path[1..]),
            Some("super") => self.descend(&module[..module.len().saturating_sub(1)], &path[1..]),
            // A glob depends on the module and on every name that the module imports.
            Some(GLOB) => {
                let mut targets = vec![target];
                for index in self.imports(module, |_| true) {
                    targets.extend(
                        self.follow(module, index, |this, import| this.resolve(module, import)),
                    );
                }
                targets
            }
            // An item that a macro defines is not found, and is taken to be the module's own.
            Some(_) => self.look_up(module, path).unwrap_or(vec![target]),
        }
    }

    /// Resolves a path whose first segment is in scope in `module`, or returns `None` if it is not.
    fn look_up(&mut self, module: &[String], path: &[String]) -> Option<Vec<Target>> {
        let (name, rest) = path.split_first()?;
        let own_item = Target { module: module.to_vec(), item: Some(name.clone()) };
        let child = [module, &path[..1]].concat();
        let imports = self.imports(module, |bound| bound == name);

        // A module and an imported function may share a name. Only the module can have more segments after it.
        if self.tree.contains_key(&child) && (imports.is_empty() || !rest.is_empty()) {
            return Some(self.descend(&child, rest));
        }
        if !imports.is_empty() {
            let mut targets = Vec::new();
            for index in imports {
                targets.extend(self.follow(module, index, |this, import| {
                    this.resolve(module, &[import, rest].concat())
                }));
            }
            // A path through an import also depends on the importing module, unless that module is `lib.rs` or is
            // re-exporting its own child's name.
            let is_from_child = targets.iter().any(|target| target.module.starts_with(module));
            if !is_from_child && !is_in_root_file(self.tree, module) {
                targets.push(own_item);
            }
            return Some(targets);
        }
        if self.tree.get(module)?.items.contains(name) {
            return Some(vec![own_item]);
        }
        self.look_up_in_globs(module, path)
    }

    fn look_up_in_globs(&mut self, module: &[String], path: &[String]) -> Option<Vec<Target>> {
        let mut has_external_glob = false;
        for index in self.imports(module, |bound| bound == GLOB) {
            let found = self.follow(module, index, |this, glob| {
                let sources = this.resolve(module, &glob[..glob.len() - 1]);
                has_external_glob |= sources.is_empty();
                let mut modules = sources.iter().filter(|source| source.item.is_none());
                modules.find_map(|source| this.look_up(&source.module, path))
            });
            if found.is_some() {
                return found;
            }
        }
        if has_external_glob && is_in_root_file(self.tree, module) {
            Some(Vec::new())
        } else {
            None
        }
    }

    /// Returns the indices of the module's imports whose bound name is `wanted`, except those being followed.
    fn imports(&self, module: &[String], wanted: impl Fn(&str) -> bool) -> Vec<usize> {
        let Some(Module { imports, .. }) = self.tree.get(module) else { return Vec::new() };
        (0..imports.len())
            .filter(|&index| wanted(&imports[index].0))
            .filter(|&index| !self.following.contains(&(module.to_vec(), index)))
            .collect()
    }

    /// Calls `body` with the path of one import, which is hidden from look-ups until `body` returns.
    fn follow<T>(
        &mut self,
        module: &[String],
        index: usize,
        body: impl FnOnce(&mut Self, &[String]) -> T,
    ) -> T {
        let tree = self.tree;
        self.following.push((module.to_vec(), index));
        let result = body(self, &tree[module].imports[index].1);
        self.following.pop();
        result
    }
}
