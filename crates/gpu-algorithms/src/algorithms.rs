//! [`Algorithms`], the crate's one trait. Its methods erase the element types, and call the module of each algorithm.

use std::borrow::Borrow;
use std::ops::RangeBounds;

use gpu_runtime::{AsView, AsViewMut, Buffer, Enqueue, Pod, Result, Stream, View, ViewMut};

use crate::array::{Input, Output, check_room};
use crate::bounds::Bounds;
use crate::number::Stored;
use crate::operator::{Kind, Operation};
use crate::runs::Runs;
use crate::scan::Mode;
use crate::{
    Float, GemmLibrary, Integer, Matrix, Number, Operator, Predicate, Seed, SortOptions, convert,
    gather, gemm, histogram, random, reduce, runs, scan, select, sort,
};

/// Parallel algorithms, as methods of a [`Stream`] and of a [`GraphBuilder`](gpu_runtime::GraphBuilder).
///
/// A call is ordered like any other work, and takes its scratch memory from the device's pool. Outputs come first, as in
/// [`Stream::copy`]. Positions and counts on the device are `u64`.
///
/// A method that returns a value waits for it, and so is only for streams. The others never wait, and a graph can record
/// them.
///
/// | Waits | Leaves the result on the device |
/// |---|---|
/// | [`sum`](Self::sum), [`min`](Self::min), [`max`](Self::max), [`argmin`](Self::argmin), [`argmax`](Self::argmax), [`reduce`](Self::reduce) | [`sum_rows`](Self::sum_rows) and so on. The whole array may be one row. |
/// | [`select`](Self::select), [`select_if`](Self::select_if), [`gather`](Self::gather), [`run_lengths`](Self::run_lengths), [`reduce_by_key`](Self::reduce_by_key) | [`select_into`](Self::select_into) and so on. |
/// | | The scans and sorts, [`histogram`](Self::histogram), [`convert`](Self::convert), the random fills and [`gemm`](Self::gemm). |
///
/// # Errors
///
/// Besides the errors of a [launch](Stream::launch), any call may return these. It has then written nothing.
///
/// - [`LengthMismatch`](gpu_runtime::ErrorKind::LengthMismatch) if lengths or shapes do not fit each other.
/// - [`Overlap`](gpu_runtime::ErrorKind::Overlap) if an output overlaps another argument.
/// - [`OutOfMemory`](gpu_runtime::ErrorKind::OutOfMemory) if there is no room for its scratch memory.
/// - [`Unsupported`](gpu_runtime::ErrorKind::Unsupported) if it computes with `f64` on a device that has none.
///
/// Only the device can find that an index is out of range, or that an output is too short for a selection or for the
/// runs. The form that waits returns that error itself. The other form writes a count, which you check when you choose.
/// Neither writes outside its outputs.
#[doc(alias("cub", "thrust", "rocprim"))]
pub trait Algorithms: Enqueue + Sized {
    /// Returns the sum of the elements, or zero if there are none. Integers wrap.
    ///
    /// A float sum has the same bits on each run on one device. Another device may round it differently.
    ///
    /// ```
    /// # use gpu_algorithms::Algorithms;
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let x = stream.upload(&[3, -1, 4])?;
    /// assert_eq!(stream.sum(&x)?, 6);
    /// assert_eq!(stream.sum(&x.slice(1..)?)?, 3);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias = "DeviceReduce")]
    fn sum<T: Number>(&self, x: &impl AsView<T>) -> Result<T>
    where
        Self: Borrow<Stream>,
    {
        self.reduce(x, &Operator::sum())
    }

    /// Returns the least element, or `None` if there are none. It ignores NaN, unless every element is one.
    ///
    /// ```
    /// # use gpu_algorithms::Algorithms;
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let x = stream.upload(&[2.0, f32::NAN, -1.0, -1.0])?;
    /// assert_eq!(stream.min(&x)?, Some(-1.0));
    /// assert_eq!(stream.argmin(&x)?, Some(2));
    /// assert_eq!(stream.min(&x.slice(..0)?)?, None);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    fn min<T: Number>(&self, x: &impl AsView<T>) -> Result<Option<T>>
    where
        Self: Borrow<Stream>,
    {
        let x = x.as_view();
        (!x.is_empty()).then(|| self.reduce(&x, &Operator::min())).transpose()
    }

    /// Returns the greatest element, or `None` if there are none. It ignores NaN, unless every element is one.
    fn max<T: Number>(&self, x: &impl AsView<T>) -> Result<Option<T>>
    where
        Self: Borrow<Stream>,
    {
        let x = x.as_view();
        (!x.is_empty()).then(|| self.reduce(&x, &Operator::max())).transpose()
    }

    /// Returns the first position of the [minimum](Self::min), or `None` if there are no elements.
    fn argmin<T: Number>(&self, x: &impl AsView<T>) -> Result<Option<usize>>
    where
        Self: Borrow<Stream>,
    {
        let x = x.as_view();
        let position = fetch(self.borrow(), |out| self.argmin_rows(out, &x, x.len()))?;
        Ok((!x.is_empty()).then_some(position as usize))
    }

    /// Returns the first position of the [maximum](Self::max), or `None` if there are no elements.
    fn argmax<T: Number>(&self, x: &impl AsView<T>) -> Result<Option<usize>>
    where
        Self: Borrow<Stream>,
    {
        let x = x.as_view();
        let position = fetch(self.borrow(), |out| self.argmax_rows(out, &x, x.len()))?;
        Ok((!x.is_empty()).then_some(position as usize))
    }

    /// Combines all the elements with `operator`. If there are none, it returns the operator's identity.
    fn reduce<T: Number>(&self, x: &impl AsView<T>, operator: &Operator<T>) -> Result<T>
    where
        Self: Borrow<Stream>,
    {
        let x = x.as_view();
        fetch(self.borrow(), |out| self.reduce_rows(out, &x, x.len(), operator))
    }

    /// Writes the [sum](Self::sum) of each row of `row_len` elements. `out` has an element for each row.
    ///
    /// ```
    /// # use gpu_algorithms::Algorithms;
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let x = stream.upload(&[1, 2, 3, 4, 5, 6])?;
    /// let mut sums = stream.alloc(2)?;
    /// stream.sum_rows(&mut sums, &x, 3)?;
    /// assert_eq!(stream.download(&sums)?, [6, 15]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias = "DeviceSegmentedReduce")]
    fn sum_rows<T: Number>(
        &self,
        out: &mut impl AsViewMut<T>,
        x: &impl AsView<T>,
        row_len: usize,
    ) -> Result<()> {
        self.reduce_rows(out, x, row_len, &Operator::sum())
    }

    /// Writes the minimum of each row, as [`Operator::min`] defines it.
    fn min_rows<T: Number>(
        &self,
        out: &mut impl AsViewMut<T>,
        x: &impl AsView<T>,
        row_len: usize,
    ) -> Result<()> {
        self.reduce_rows(out, x, row_len, &Operator::min())
    }

    /// Writes the maximum of each row, as [`Operator::max`] defines it.
    fn max_rows<T: Number>(
        &self,
        out: &mut impl AsViewMut<T>,
        x: &impl AsView<T>,
        row_len: usize,
    ) -> Result<()> {
        self.reduce_rows(out, x, row_len, &Operator::max())
    }

    /// Writes the first position, within each row, of its minimum. An empty row gives `u64::MAX`.
    fn argmin_rows<T: Number>(
        &self,
        out: &mut impl AsViewMut<u64>,
        x: &impl AsView<T>,
        row_len: usize,
    ) -> Result<()> {
        let operation = Operation { number: T::TYPE, kind: Kind::Position { is_max: false } };
        reduce::rows(self, Output::new("out", out)?, Input::new("x", x)?, row_len, &operation)
    }

    /// Writes the first position, within each row, of its maximum. An empty row gives `u64::MAX`.
    fn argmax_rows<T: Number>(
        &self,
        out: &mut impl AsViewMut<u64>,
        x: &impl AsView<T>,
        row_len: usize,
    ) -> Result<()> {
        let operation = Operation { number: T::TYPE, kind: Kind::Position { is_max: true } };
        reduce::rows(self, Output::new("out", out)?, Input::new("x", x)?, row_len, &operation)
    }

    /// Combines the elements of each row with `operator`. An empty row gives the operator's identity.
    fn reduce_rows<T: Number>(
        &self,
        out: &mut impl AsViewMut<T>,
        x: &impl AsView<T>,
        row_len: usize,
        operator: &Operator<T>,
    ) -> Result<()> {
        reduce::rows(
            self,
            Output::new("out", out)?,
            Input::new("x", x)?,
            row_len,
            &operator.operation,
        )
    }

    /// Writes, for each element, the sum of it and the earlier ones. As with [`sum`](Self::sum), each run gives the same
    /// bits.
    ///
    /// ```
    /// # use gpu_algorithms::Algorithms;
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let x = stream.upload(&[3, 1, 4])?;
    /// let mut out = stream.alloc(3)?;
    /// stream.inclusive_sum(&mut out, &x)?;
    /// assert_eq!(stream.download(&out)?, [3, 4, 8]);
    /// stream.exclusive_sum(&mut out, &x)?;
    /// assert_eq!(stream.download(&out)?, [0, 3, 4]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias("DeviceScan", "cumsum", "prefix_sum"))]
    fn inclusive_sum<T: Number>(
        &self,
        out: &mut impl AsViewMut<T>,
        x: &impl AsView<T>,
    ) -> Result<()> {
        self.inclusive_scan(out, x, &Operator::sum())
    }

    /// Writes, for each element, the sum of the earlier ones.
    fn exclusive_sum<T: Number>(
        &self,
        out: &mut impl AsViewMut<T>,
        x: &impl AsView<T>,
    ) -> Result<()> {
        self.exclusive_scan(out, x, &Operator::sum())
    }

    /// Writes, for each element, the combination of the earlier ones and itself.
    fn inclusive_scan<T: Number>(
        &self,
        out: &mut impl AsViewMut<T>,
        x: &impl AsView<T>,
        operator: &Operator<T>,
    ) -> Result<()> {
        scan::scan(
            self,
            Output::new("out", out)?,
            Input::new("x", x)?,
            &operator.operation,
            Mode::Inclusive,
        )
    }

    /// Writes, for each element, the combination of the earlier ones. The first gets the operator's identity.
    fn exclusive_scan<T: Number>(
        &self,
        out: &mut impl AsViewMut<T>,
        x: &impl AsView<T>,
        operator: &Operator<T>,
    ) -> Result<()> {
        scan::scan(
            self,
            Output::new("out", out)?,
            Input::new("x", x)?,
            &operator.operation,
            Mode::Exclusive,
        )
    }

    /// Copies the elements whose flags are not zero to the front of `out`, in order, and returns how many there are.
    ///
    /// The rest of `out` is not written.
    ///
    /// ```
    /// # use gpu_algorithms::Algorithms;
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let x = stream.upload(&[10, 20, 30])?;
    /// let flags = stream.upload(&[1u8, 0, 1])?;
    /// let mut out = stream.alloc(3)?;
    /// let count = stream.select(&mut out, &x, &flags)?;
    /// assert_eq!(stream.download(&out.slice(..count)?)?, [10, 30]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`LengthMismatch`](gpu_runtime::ErrorKind::LengthMismatch) if they do not all fit. `out` then has the first ones.
    #[doc(alias("DeviceSelect", "compact"))]
    fn select<T: Pod, F: Integer>(
        &self,
        out: &mut impl AsViewMut<T>,
        x: &impl AsView<T>,
        flags: &impl AsView<F>,
    ) -> Result<usize>
    where
        Self: Borrow<Stream>,
    {
        let mut out = out.as_view_mut();
        let count = fetch(self.borrow(), |count| self.select_into(&mut out, count, x, flags))?;
        check_room("out", out.len(), count)
    }

    /// Does as [`select`](Self::select), and writes the number of chosen elements to `count`, which has one element.
    ///
    /// If that number exceeds the length of `out`, only the first ones have been written.
    fn select_into<T: Pod, F: Integer>(
        &self,
        out: &mut impl AsViewMut<T>,
        count: &mut impl AsViewMut<u64>,
        x: &impl AsView<T>,
        flags: &impl AsView<F>,
    ) -> Result<()> {
        let out = Output::new("out", out)?;
        select::flagged(
            self,
            out,
            Output::new("count", count)?,
            Input::new("x", x)?,
            Input::new("flags", flags)?,
        )
    }

    /// Does as [`select`](Self::select), for the elements that satisfy `predicate`.
    ///
    /// ```
    /// # use gpu_algorithms::{Algorithms, Predicate};
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let x = stream.upload(&[0.2f32, 0.9, 0.7])?;
    /// let mut out = stream.alloc(3)?;
    /// // SAFETY: the expression only compares its arguments.
    /// let above = unsafe { Predicate::new("x > argument") };
    /// assert_eq!(stream.select_if(&mut out, &x, &above.with_argument(0.5))?, 2);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias("copy_if", "filter"))]
    fn select_if<T: Number>(
        &self,
        out: &mut impl AsViewMut<T>,
        x: &impl AsView<T>,
        predicate: &Predicate<T>,
    ) -> Result<usize>
    where
        Self: Borrow<Stream>,
    {
        let mut out = out.as_view_mut();
        let count =
            fetch(self.borrow(), |count| self.select_if_into(&mut out, count, x, predicate))?;
        check_room("out", out.len(), count)
    }

    /// Does as [`select_into`](Self::select_into), for the elements that satisfy `predicate`.
    fn select_if_into<T: Number>(
        &self,
        out: &mut impl AsViewMut<T>,
        count: &mut impl AsViewMut<u64>,
        x: &impl AsView<T>,
        predicate: &Predicate<T>,
    ) -> Result<()> {
        select::satisfying(
            self,
            Output::new("out", out)?,
            Output::new("count", count)?,
            Input::new("x", x)?,
            predicate,
        )
    }

    /// Sets each `out[i]` to `x[indices[i]]`, and waits to learn whether every index was in range.
    ///
    /// To gather whole rows, [cast](View::cast) `x` and `out` to arrays such as `[f32; 64]`.
    ///
    /// ```
    /// # use gpu_algorithms::Algorithms;
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let x = stream.upload(&[10, 20, 30])?;
    /// let mut out = stream.alloc(2)?;
    /// stream.gather(&mut out, &x, &stream.upload(&[2u32, 0])?)?;
    /// assert_eq!(stream.download(&out)?, [30, 10]);
    /// assert!(stream.gather(&mut out, &x, &stream.upload(&[2u32, 3])?).is_err());
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`OutOfBounds`](gpu_runtime::ErrorKind::OutOfBounds) if an index is negative or too high. The message names one.
    /// The elements of `out` with such indices are as they were, and the others have been written.
    #[doc(alias("take", "index_select"))]
    fn gather<T: Pod, I: Integer>(
        &self,
        out: &mut impl AsViewMut<T>,
        x: &impl AsView<T>,
        indices: &impl AsView<I>,
    ) -> Result<()>
    where
        Self: Borrow<Stream>,
    {
        let (x, indices) = (x.as_view(), indices.as_view());
        match fetch(self.borrow(), |invalid| self.gather_into(out, invalid, &x, &indices))? {
            0 => Ok(()),
            invalid => Err(gather::out_of_range(self.borrow(), indices, invalid, x.len())?),
        }
    }

    /// Does as [`gather`](Self::gather), and writes the number of indices that are out of range to `invalid`, which has
    /// one element.
    fn gather_into<T: Pod, I: Integer>(
        &self,
        out: &mut impl AsViewMut<T>,
        invalid: &mut impl AsViewMut<u64>,
        x: &impl AsView<T>,
        indices: &impl AsView<I>,
    ) -> Result<()> {
        let out = Output::new("out", out)?;
        let indices = Input::new("indices", indices)?;
        gather::gather(
            self,
            out,
            Output::new("invalid", invalid)?,
            Input::new("x", x)?,
            indices,
            I::TYPE,
        )
    }

    /// Writes the key and the length of each run of equal keys, and returns the number of runs.
    ///
    /// Floats are equal if their bits are. The two outputs have the same length, and the rest of them is not written.
    ///
    /// ```
    /// # use gpu_algorithms::Algorithms;
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let keys = stream.upload(&[5, 5, 2, 5])?;
    /// let mut out_keys = stream.alloc(3)?;
    /// let mut lengths = stream.alloc(3)?;
    /// assert_eq!(stream.run_lengths(&mut out_keys, &mut lengths, &keys)?, 3);
    /// assert_eq!(stream.download(&out_keys)?, [5, 2, 5]);
    /// assert_eq!(stream.download(&lengths)?, [2, 1, 1]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`LengthMismatch`](gpu_runtime::ErrorKind::LengthMismatch) if the runs do not all fit. The outputs then have the
    /// first ones.
    #[doc(alias("DeviceRunLengthEncode", "unique"))]
    fn run_lengths<K: Number>(
        &self,
        out_keys: &mut impl AsViewMut<K>,
        lengths: &mut impl AsViewMut<u64>,
        keys: &impl AsView<K>,
    ) -> Result<usize>
    where
        Self: Borrow<Stream>,
    {
        let mut out_keys = out_keys.as_view_mut();
        let count = fetch(self.borrow(), |count| {
            self.run_lengths_into(&mut out_keys, lengths, count, keys)
        })?;
        check_room("out_keys", out_keys.len(), count)
    }

    /// Does as [`run_lengths`](Self::run_lengths), and writes the number of runs to `count`, which has one element.
    ///
    /// If that number exceeds the length of the outputs, only the first runs have been written.
    fn run_lengths_into<K: Number>(
        &self,
        out_keys: &mut impl AsViewMut<K>,
        lengths: &mut impl AsViewMut<u64>,
        count: &mut impl AsViewMut<u64>,
        keys: &impl AsView<K>,
    ) -> Result<()> {
        let out = Runs {
            keys: Output::new("out_keys", out_keys)?,
            values: Output::new("lengths", lengths)?,
            count: Output::new("count", count)?,
        };
        runs::reduce(self, out, Input::new("keys", keys)?, None, &Operator::<u64>::sum().operation)
    }

    /// Writes the key of each run of equal keys and the combination of its values, and returns the number of runs.
    ///
    /// In other respects it is like [`run_lengths`](Self::run_lengths). The [crate's first page](crate) has an example.
    #[doc(alias = "group_by")]
    fn reduce_by_key<K: Number, V: Number>(
        &self,
        out_keys: &mut impl AsViewMut<K>,
        out_values: &mut impl AsViewMut<V>,
        keys: &impl AsView<K>,
        values: &impl AsView<V>,
        operator: &Operator<V>,
    ) -> Result<usize>
    where
        Self: Borrow<Stream>,
    {
        let mut out_keys = out_keys.as_view_mut();
        let count = fetch(self.borrow(), |count| {
            self.reduce_by_key_into(&mut out_keys, out_values, count, keys, values, operator)
        })?;
        check_room("out_keys", out_keys.len(), count)
    }

    /// Does as [`reduce_by_key`](Self::reduce_by_key), and writes the number of runs to `count`, which has one element.
    ///
    /// If that number exceeds the length of the outputs, only the first runs have been written.
    fn reduce_by_key_into<K: Number, V: Number>(
        &self,
        out_keys: &mut impl AsViewMut<K>,
        out_values: &mut impl AsViewMut<V>,
        count: &mut impl AsViewMut<u64>,
        keys: &impl AsView<K>,
        values: &impl AsView<V>,
        operator: &Operator<V>,
    ) -> Result<()> {
        let out = Runs {
            keys: Output::new("out_keys", out_keys)?,
            values: Output::new("out_values", out_values)?,
            count: Output::new("count", count)?,
        };
        runs::reduce(
            self,
            out,
            Input::new("keys", keys)?,
            Some(Input::new("values", values)?),
            &operator.operation,
        )
    }

    /// Divides `range` into as many bins of equal width as `counts` has elements, and writes how many elements each has.
    ///
    /// Elements outside the range, and NaN, are not counted. For integers, `..` is the type's whole range, and the bins
    /// are exact. For floats, an element within a rounding error of a bin's edge may count on either side.
    ///
    /// ```
    /// # use gpu_algorithms::Algorithms;
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let x = stream.upload(&[0.1f32, 0.2, 0.9, 1.5])?;
    /// let mut counts = stream.alloc(2)?;
    /// stream.histogram(&mut counts, &x, 0.0..1.0)?;
    /// assert_eq!(stream.download(&counts)?, [2, 1]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`InvalidValue`](gpu_runtime::ErrorKind::InvalidValue) if there are no bins or 2^32 or more, or if the range is
    /// empty, or too wide or too narrow for its type's arithmetic.
    #[doc(alias("DeviceHistogram", "bincount"))]
    fn histogram<T: Number>(
        &self,
        counts: &mut impl AsViewMut<u64>,
        x: &impl AsView<T>,
        range: impl RangeBounds<T>,
    ) -> Result<()> {
        histogram::histogram(
            self,
            Output::new("counts", counts)?,
            Input::new("x", x)?,
            Bounds::new(range)?,
        )
    }

    /// Sorts the elements in ascending order, in place. Floats are in the order of [`f32::total_cmp`].
    ///
    /// It is a stable radix sort, and needs a little more scratch memory than the elements take.
    ///
    /// ```
    /// # use gpu_algorithms::Algorithms;
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut x = stream.upload(&[3.0, -1.0, 2.0])?;
    /// stream.sort(&mut x)?;
    /// assert_eq!(stream.download(&x)?, [-1.0, 2.0, 3.0]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias("DeviceRadixSort", "SortKeys"))]
    fn sort<K: Number>(&self, x: &mut impl AsViewMut<K>) -> Result<()> {
        self.sort_with(x, SortOptions::new())
    }

    /// [Sorts](Self::sort) in descending order, or each row on its own.
    ///
    /// ```
    /// # use gpu_algorithms::{Algorithms, SortOptions};
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut x = stream.upload(&[1, 3, 2, 5, 4, 6])?;
    /// stream.sort_with(&mut x, SortOptions::new().rows(3).descending(true))?;
    /// assert_eq!(stream.download(&x)?, [3, 2, 1, 6, 5, 4]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias = "DeviceSegmentedRadixSort")]
    fn sort_with<K: Number>(&self, x: &mut impl AsViewMut<K>, options: SortOptions) -> Result<()> {
        sort::sort(self, K::TYPE, Output::new("x", x)?, None, options)
    }

    /// [Sorts](Self::sort) the keys, and moves each value with its key. The values of equal keys keep their order.
    #[doc(alias("SortPairs", "argsort"))]
    fn sort_by_key<K: Number, V: Pod>(
        &self,
        keys: &mut impl AsViewMut<K>,
        values: &mut impl AsViewMut<V>,
    ) -> Result<()> {
        self.sort_by_key_with(keys, values, SortOptions::new())
    }

    /// [Sorts by key](Self::sort_by_key) in descending order, or each row on its own.
    fn sort_by_key_with<K: Number, V: Pod>(
        &self,
        keys: &mut impl AsViewMut<K>,
        values: &mut impl AsViewMut<V>,
        options: SortOptions,
    ) -> Result<()> {
        sort::sort(
            self,
            K::TYPE,
            Output::new("keys", keys)?,
            Some(Output::new("values", values)?),
            options,
        )
    }

    /// Fills `out` with random numbers that are uniform over `range`. For integers, `..` is the type's whole range.
    ///
    /// A [seed](Seed) gives the same bits on every backend, and an element depends only on its position, not on the
    /// length. The generator is Philox4x32-10, which is not for cryptography.
    ///
    /// ```
    /// # use gpu_algorithms::Algorithms;
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut dice = stream.alloc::<u32>(1000)?;
    /// stream.fill_uniform(&mut dice, 1..=6, 42)?;
    /// assert_eq!((stream.min(&dice)?, stream.max(&dice)?), (Some(1), Some(6)));
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`InvalidValue`](gpu_runtime::ErrorKind::InvalidValue) if the range is empty, or its width is not finite.
    #[doc(alias("curand", "curandGenerateUniform", "rand"))]
    fn fill_uniform<'a, T: Number>(
        &self,
        out: &mut impl AsViewMut<T>,
        range: impl RangeBounds<T>,
        seed: impl Into<Seed<'a>>,
    ) -> Result<()> {
        random::uniform(self, Output::new("out", out)?, Bounds::new(range)?, seed.into())
    }

    /// Fills `out` with normally distributed random numbers. [`Seed`] has an example.
    ///
    /// A seed gives the same bits on each run on one device. Other devices differ from it by rounding.
    ///
    /// # Errors
    /// [`InvalidValue`](gpu_runtime::ErrorKind::InvalidValue) if either number is not finite, or `std_dev` is negative.
    #[doc(alias("curandGenerateNormal", "randn"))]
    fn fill_normal<'a, T: Float>(
        &self,
        out: &mut impl AsViewMut<T>,
        mean: f64,
        std_dev: f64,
        seed: impl Into<Seed<'a>>,
    ) -> Result<()> {
        random::normal::<T>(self, Output::new("out", out)?, mean, std_dev, seed.into())
    }

    /// Converts each element to the type of `out`, as Rust's `as` does.
    ///
    /// So an integer wraps, and a float that becomes an integer is truncated and saturates, with NaN giving zero. A
    /// number that becomes an `f16` or a `bf16` is first rounded to `f32`.
    ///
    /// ```
    /// # use gpu_algorithms::Algorithms;
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let x = stream.upload(&[1.9f32, -5.0, 300.0])?;
    /// let mut bytes = stream.alloc::<u8>(3)?;
    /// stream.convert(&mut bytes, &x)?;
    /// assert_eq!(stream.download(&bytes)?, [1, 0, 255]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias = "astype")]
    fn convert<U: Number, T: Number>(
        &self,
        out: &mut impl AsViewMut<U>,
        x: &impl AsView<T>,
    ) -> Result<()> {
        convert::convert(self, Output::new("out", out)?, U::TYPE, Input::new("x", x)?, T::TYPE)
    }

    /// Sets `c` to `alpha * a * b + beta * c`, for one matrix or for each of a batch.
    ///
    /// If `beta` is zero, `c` may hold anything beforehand. Sums of `f16` and `bf16` are kept in `f32`.
    /// [`gemm_library`](Self::gemm_library) says what computes the product. A stream's first product loads that library,
    /// which may wait for the device.
    ///
    /// ```
    /// # use gpu_algorithms::{Algorithms, Matrix};
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let x = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    /// let mut gram = stream.alloc(4)?;
    /// let x = Matrix::new(&x, 2, 3);
    /// stream.gemm(Matrix::new(&mut gram, 2, 2), x, x.transposed(), 1.0, 0.0)?;
    /// assert_eq!(stream.download(&gram)?, [14.0, 32.0, 32.0, 77.0]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`OutOfBounds`](gpu_runtime::ErrorKind::OutOfBounds) if a matrix does not fit in its elements.
    /// - [`InvalidValue`](gpu_runtime::ErrorKind::InvalidValue) if a row stride is less than the length of a row.
    /// - [`Overlap`](gpu_runtime::ErrorKind::Overlap) if the matrices of `c` are neither one after another nor side by
    ///   side.
    /// - [`Foreign`](gpu_runtime::ErrorKind::Foreign) if the library fails.
    #[doc(alias("cublasSgemm", "cublasGemmEx", "hipblasSgemm", "matmul"))]
    fn gemm<'a, T: Float>(
        &self,
        c: Matrix<impl Into<ViewMut<'a, T>>>,
        a: Matrix<impl Into<View<'a, T>>>,
        b: Matrix<impl Into<View<'a, T>>>,
        alpha: f64,
        beta: f64,
    ) -> Result<()> {
        gemm::gemm(self, c.map(), a.map(), b.map(), alpha, beta)
    }

    /// Returns what [`gemm`](Self::gemm) uses for `T` on this device.
    ///
    /// The built-in kernel also takes any product that has a size or a stride of 2^31 or more, which the vendors'
    /// libraries cannot. On OpenCL it takes any product whose result is one row or one column, for which it is faster.
    fn gemm_library<T: Float>(&self) -> GemmLibrary {
        gemm::library(self.device(), T::TYPE)
    }
}

impl<E: Enqueue> Algorithms for E {}

/// Lets `enqueue` write one element, and waits for it.
fn fetch<T: Pod>(stream: &Stream, enqueue: impl FnOnce(&mut Buffer<T>) -> Result<()>) -> Result<T> {
    let mut result = stream.alloc(1)?;
    enqueue(&mut result)?;
    stream.get(&result, 0)
}
