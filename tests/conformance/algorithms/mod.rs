//! `gpu-algorithms`, against Rust's own sorts, sums and casts.

pub mod billions;
pub mod calls;
pub mod elements;
pub mod products;
pub mod reductions;
mod samples;
pub mod scans;
pub mod selections;
pub mod sorts;

use gpu_algorithms::__private::{Form, Overrides};
use gpu_runtime::{Buffer, DeviceKind, Pod, Stream, View, ViewMut};
use gpu_tests::{Skip, Target};

/// A stream, with the form of the kernels that its calls use.
struct Setting {
    stream: Stream,
    form: Form,
    /// Whether to try every element type. Each is another compilation, which takes about a second on a CPU.
    has_all_types: bool,
    /// The longest input that is affordable.
    max_len: usize,
}

/// Runs `check` in the device's own form, and then in the others that it can run.
///
/// The host runs the forms for GPUs with warps, and Oclgrind without, so both kinds are tested where there is no GPU.
fn in_each_form(target: &Target, check: impl Fn(&Setting)) -> Result<(), Skip> {
    if target.name == "staged" {
        return Err(Skip("the algorithms make no copy that it would stage"));
    }
    let device = target.open();
    let own = Form::of(&device);
    let is_gpu = device.info().kind() == DeviceKind::Gpu;
    let is_simulated = target.is_simulated();
    // A race checker makes kernels hundreds of times slower.
    let is_short = std::env::var_os("GPU_RUNTIME_TEST_SHORT").is_some();
    let is_asked_for_all = std::env::var_os("GPU_RUNTIME_TEST_ALL_TYPES").is_some();
    let is_thorough = target.only_on_request().is_ok() && !target.is_variant();
    let others: &[Form] = match own {
        _ if !is_thorough => &[],
        Form::SinglePass => &[Form::MultiPass],
        // Oclgrind takes the flags through which single-pass tiles talk for races.
        Form::Serial if is_simulated && std::env::var_os("OCLGRIND_DATA_RACES").is_some() => {
            &[Form::MultiPass]
        }
        Form::Serial if is_simulated || target.name == "host" => {
            &[Form::MultiPass, Form::SinglePass]
        }
        _ => &[],
    };
    for &form in [own].iter().chain(others) {
        let max_len = match form {
            _ if is_gpu && is_short => 40_000,
            _ if is_gpu => 5_000_000,
            Form::Serial if is_simulated => 33_000,
            Form::Serial => 140_000,
            _ if is_simulated => 8200,
            _ => 17_000,
        };
        let has_all_types = is_thorough
            && !is_short
            && (is_gpu || (form == own && (target.name == "host" || is_asked_for_all)));
        let setting = Setting { stream: device.stream(), form, has_all_types, max_len };
        with(Overrides { form: Some(form), ..Overrides::default() }, || check(&setting));
    }
    Ok(())
}

/// Runs `check` in the device's own form alone.
fn in_own_form(target: &Target, check: impl Fn(&Setting)) -> Result<(), Skip> {
    let own = Form::of(&target.open());
    in_each_form(target, |setting| {
        if setting.form == own {
            check(setting);
        }
    })
}

/// Runs `work` with the overrides, and restores the earlier ones even if it fails.
fn with(overrides: Overrides, work: impl FnOnce()) {
    struct Restore(Overrides);
    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.set();
        }
    }
    let _restore = Restore(Overrides::get());
    overrides.set();
    work();
}

impl Setting {
    fn is_simulated(&self) -> bool {
        self.stream.device().info().name().contains("Oclgrind")
    }

    /// Returns the setting for the less common types, whose inputs need not be as long.
    fn shorter(&self) -> Self {
        Self { stream: self.stream.clone(), max_len: self.max_len.min(600_000), ..*self }
    }

    /// Returns short lengths, and those around the ends of every size of tile that any algorithm uses in this form.
    fn lengths(&self) -> Vec<usize> {
        let mut lengths = vec![0, 1, 2, 5, 33, 257];
        if self.is_simulated() {
            return [lengths, vec![self.max_len]].concat();
        }
        let tiles: &[usize] = match self.form {
            Form::Serial => &[48, 64, 1 << 10, 1 << 14, 1 << 15, 1 << 16],
            // Beyond 256 tiles, a tile no longer fetches the totals of all those before it.
            _ => &[1 << 10, 1 << 11, 1 << 12, 1 << 13, 1 << 14, 1 << 19, 1 << 21],
        };
        lengths.extend(tiles.iter().flat_map(|&tile| [tile - 1, tile, tile + 1]));
        lengths.retain(|&len| len < self.max_len);
        lengths.push(self.max_len);
        lengths
    }

    /// Puts `elements` on the device, between margins. Odd turns get a view that is not aligned for vectors.
    fn place<T: Pod>(&self, elements: &[T], turn: usize) -> Placed<T> {
        let start = if turn % 2 == 1 { 1 + turn % 3 } else { 256 };
        let mut all = unwritten(start + elements.len() + 8);
        all[start..][..elements.len()].copy_from_slice(elements);
        Placed {
            buffer: self.stream.upload(&all).unwrap(),
            start,
            len: elements.len(),
            stream: self.stream.clone(),
        }
    }

    fn output<T: Pod>(&self, len: usize, turn: usize) -> Placed<T> {
        self.place(&unwritten(len), turn)
    }
}

/// Returns what an output holds before it is written.
fn unwritten<T: Pod>(len: usize) -> Vec<T> {
    bytemuck::pod_collect_to_vec(&vec![0xa5u8; len * size_of::<T>()])
}

/// A view on the device, with margins that nothing may write.
struct Placed<T: Pod> {
    buffer: Buffer<T>,
    start: usize,
    len: usize,
    stream: Stream,
}

impl<T: Pod> Placed<T> {
    fn view(&self) -> View<'_, T> {
        self.buffer.slice(self.start..self.start + self.len).unwrap()
    }

    fn view_mut(&mut self) -> ViewMut<'_, T> {
        self.buffer.slice_mut(self.start..self.start + self.len).unwrap()
    }

    /// Returns the view's elements, after checking the margins.
    fn read(&self) -> Vec<T> {
        let all = self.stream.download(&self.buffer).unwrap();
        let (before, rest) = all.split_at(self.start);
        let (elements, after) = rest.split_at(self.len);
        for margin in [before, after] {
            assert!(
                bytes(margin).iter().all(|&it| it == 0xa5),
                "something outside the view was written"
            );
        }
        elements.to_vec()
    }

    /// Asserts that the view starts with the bits of `expected`, and that the rest has not been written.
    #[track_caller]
    fn assert_is(&self, expected: &[T], case: impl std::fmt::Debug)
    where
        T: std::fmt::Debug,
    {
        let found = self.read();
        let expected = [expected, &unwritten(self.len - expected.len())].concat();
        if bytes(&found) != bytes(&expected) {
            let at = (0..self.len)
                .find(|&at| bytes(&found[at..=at]) != bytes(&expected[at..=at]))
                .unwrap();
            let (name, form) = (std::any::type_name::<T>(), Overrides::get().form);
            panic!(
                "{form:?}, {name}, {case:?}: element {at} is {:?}, not {:?}",
                found[at], expected[at]
            );
        }
    }
}

fn bytes<T: Pod>(elements: &[T]) -> &[u8] {
    bytemuck::cast_slice(elements)
}

/// Calls a generic check for the types before the semicolon, and for those after it if the setting has all types.
macro_rules! for_types {
    ($check:ident($setting:ident): $($always:ty),*; $($others:ty),*) => {{
        $($check::<$always>($setting);)*
        if $setting.has_all_types {
            $($check::<$others>(&$setting.shorter());)*
        }
    }};
}
use for_types;
