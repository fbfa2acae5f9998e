//! Describing one compilation of a kernel file, and getting its module from the device.

use std::cell::RefCell;
use std::sync::Arc;

use gpu_runtime::{Device, Error, Module, Result, Source};

use crate::array::Words;
use crate::form::Form;
use crate::number::NumberType;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../kernels/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "base.h",
    "convert.c",
    "digits.h",
    "elements.h",
    "gather.c",
    "gemm.c",
    "gemm_host.c",
    "gemv.c",
    "group_scan.h",
    "histogram.c",
    "number.h",
    "operator.h",
    "order.h",
    "product.h",
    "random.c",
    "rank.h",
    "reduce.c",
    "results.h",
    "runs.c",
    "scan.c",
    "scan.h",
    "select.c",
    "sort_rows.c",
    "sort_serial.c",
    "sort_tiles.c",
    "ticket.h",
    "tiles.h"
];

/// A kernel file with its macros. It is also the key under which a device keeps the module.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    file: &'static str,
    form: Form,
    macros: Vec<(&'static str, Macro)>,
    /// The user's own line of C, which the file includes as `expression`.
    expression: Option<Arc<str>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Macro {
    Number(u64),
    Text(&'static str),
}

thread_local!(static RECORDED: RefCell<Option<Vec<Source>>> = const { RefCell::new(None) });

impl Program {
    pub(crate) fn new(file: &'static str, form: Form) -> Self {
        Self { file, form, macros: Vec::with_capacity(16), expression: None }
    }

    pub(crate) fn number(self, name: &'static str, value: usize) -> Self {
        self.bits(name, value as u64)
    }

    pub(crate) fn bits(mut self, name: &'static str, value: u64) -> Self {
        self.macros.push((name, Macro::Number(value)));
        self
    }

    pub(crate) fn flag(self, name: &'static str, value: bool) -> Self {
        self.bits(name, value.into())
    }

    pub(crate) fn text(mut self, name: &'static str, value: &'static str) -> Self {
        self.macros.push((name, Macro::Text(value)));
        self
    }

    /// Defines the macros for numbers that are compared by their bits, and never computed with.
    pub(crate) fn stored(self, number: NumberType) -> Self {
        self.text("Bits", number.bits_in_c()).flag("IS_FLOAT", number.is_float())
    }

    /// Defines the macros that `number.h` needs.
    pub(crate) fn computed(self, number: NumberType) -> Self {
        self.stored(number).text("TYPE", number.name).text("Number", number.arithmetic_in_c())
    }

    /// Defines the macros for elements that are only moved.
    pub(crate) fn moved(self, words: Words) -> Self {
        self.text("Word", NumberType::unsigned(words.bytes_each).name).number("WORDS", words.count)
    }

    pub(crate) fn expression(mut self, expression: &Arc<str>) -> Self {
        self.expression = Some(expression.clone());
        self.flag("CUSTOM", true)
    }

    pub(crate) fn load(self, device: &Device) -> Result<Module> {
        let has_double = self.macros.iter().any(|(_, value)| *value == Macro::Text("double"));
        if has_double && !device.info().has_double() {
            return Err(Error::unsupported("compute with f64"));
        }
        if RECORDED.with_borrow_mut(|it| it.as_mut().map(|it| it.push(self.source()))).is_some() {
            return Err(Error::unsupported("load a module while sources are being listed"));
        }
        device.cached_module(self.clone(), || self.source())
    }

    fn source(&self) -> Source {
        let text = FILES.iter().find(|(name, _)| *name == self.file).map_or("", |(_, text)| text);
        let mut source = Source::new(text)
            .name(self.file)
            .define("SERIAL", u8::from(self.form == Form::Serial))
            .define("SINGLE_PASS", u8::from(self.form == Form::SinglePass))
            .define("GROUP_SIZE", format!("{}u", self.form.group_size()));
        for (name, value) in &self.macros {
            source = match value {
                Macro::Number(number) => source.define(*name, format!("{number}u")),
                Macro::Text(text) => source.define(*name, text),
            };
        }
        if let Some(expression) = &self.expression {
            source = source.header("expression", format!("{expression}\n"));
        }
        with_headers(source, text, &mut Vec::new())
    }
}

/// Adds the files that `text` includes, and that are not among those `added`.
fn with_headers(mut source: Source, text: &str, added: &mut Vec<&'static str>) -> Source {
    for &(name, header) in FILES {
        if !added.contains(&name) && text.contains(&format!("#include \"{name}\"")) {
            added.push(name);
            source = with_headers(source.header(name, header), header, added);
        }
    }
    source
}

/// Runs `work`, in which each algorithm fails where it would load its first module. Returns those modules' sources, so that
/// a test can try them on a compiler whose device is absent.
pub fn sources_used(work: impl FnOnce()) -> Vec<Source> {
    RECORDED.set(Some(Vec::new()));
    work();
    RECORDED.take().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::FILES;

    #[test]
    fn every_kernel_begins_with_the_macro_for_it() {
        for (name, text) in FILES {
            let is_kernel =
                |line: &&str| line.starts_with("KERNEL") || line.starts_with("GROUP_KERNEL");
            let beginnings = text.matches("{\n    BEGIN_KERNEL\n").count();
            assert_eq!(text.lines().filter(is_kernel).count(), beginnings, "{name}");
        }
    }
}
