//! The kernels of `gpu-algorithms`, for compilers whose devices are absent.

use gpu_algorithms::__private::{Form, Overrides, sources_used};
use gpu_algorithms::{Algorithms, Matrix, Operator, Predicate};
use gpu_runtime::{Device, Source};

/// Returns a source for each kernel file in that form.
pub fn algorithm_sources(form: Form) -> Vec<Source> {
    const LEN: usize = 1 << 20;
    let stream = Device::open("host").unwrap().stream();
    let [mut x, mut y, mut z] = [(); 3].map(|()| stream.alloc::<u32>(LEN).unwrap());
    let [mut a, b] = [(); 2].map(|()| stream.alloc::<f32>(LEN).unwrap());
    let flags = stream.alloc::<u8>(LEN).unwrap();
    let mut counts = stream.alloc::<u64>(256).unwrap();
    // SAFETY: the expression never runs.
    let is_odd = unsafe { Predicate::new("x & 1") };

    Overrides { form: Some(form), no_gemm_library: true, ..Overrides::default() }.set();
    let mut calls = 0;
    let sources = sources_used(|| {
        let square = Matrix::new(&b, 8, 8);
        let stopped = [
            stream.sum(&x).is_err(),
            stream.argmax(&b).is_err(),
            stream.inclusive_sum(&mut y, &x).is_err(),
            stream.select(&mut y, &x, &flags).is_err(),
            stream.select_if(&mut y, &x, &is_odd).is_err(),
            stream.reduce_by_key(&mut y, &mut a, &x, &b, &Operator::sum()).is_err(),
            stream.sort(&mut x).is_err(),
            stream.sort_by_key(&mut x, &mut y).is_err(),
            stream.sort_by_key(&mut a.slice_mut(..256).unwrap(), &mut counts).is_err(),
            stream.gather(&mut z, &y, &x).is_err(),
            stream.histogram(&mut counts, &x, ..).is_err(),
            stream.convert(&mut x, &b).is_err(),
            stream.fill_uniform(&mut x, .., 1).is_err(),
            stream.fill_normal(&mut a, 0.0, 1.0, 1).is_err(),
            stream
                .gemm(Matrix::new(&mut a, 1, 8), Matrix::new(&b, 1, 8), square, 1.0, 0.0)
                .is_err(),
            stream.gemm(Matrix::new(&mut a, 8, 8), square, square, 1.0, 0.0).is_err(),
        ];
        calls = stopped.len();
    });
    Overrides::default().set();
    assert_eq!(sources.len(), calls);
    sources
}
