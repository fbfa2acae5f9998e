//! The caching pool.

use gpu_core::MemoryKind;
use gpu_runtime::ErrorKind;
use gpu_tests::{Stall, let_mistakes_show};

use crate::{MIB, refused};

gpu_tests::cases! {
    fn a_hit_makes_no_driver_call(target) {
        let (builder, probe) = target.probed();
        let stream = builder.open().unwrap().new_stream().unwrap();
        let sizes = [1, 4096, 100_000, 3 * MIB, 20 * MIB];
        drop(sizes.map(|bytes| stream.zeros::<u8>(bytes).unwrap()));
        let before = probe.all_calls();
        for _ in 0..100 {
            drop(sizes.map(|bytes| stream.alloc::<u8>(bytes).unwrap()));
        }
        drop([77_777, 9 * MIB].map(|bytes| stream.alloc::<u8>(bytes).unwrap()));
        assert_eq!(probe.all_calls(), before);
    }

    fn a_reused_block_waits_for_its_last_user(target) {
        // The pool holds only the result and one block, so the block must be reused.
        let device = target.builder().pool_limit(8192).open().unwrap();
        let (a, b) = (device.new_stream().unwrap(), device.new_stream().unwrap());
        let (old, mut result) = (a.upload(&[1u32; 1024]).unwrap(), b.alloc::<u32>(1024).unwrap());
        let stall = Stall::new(&b)?;
        b.copy(&mut result, &old).unwrap();
        drop(old);
        let new = a.upload(&[2u32; 1024]).unwrap();
        let_mistakes_show();
        stall.release();
        assert!(b.download(&result).unwrap() == [1; 1024] && b.download(&new).unwrap() == [2; 1024]);
    }

    fn uses_survive_merging_splitting_and_their_stream(target) {
        let device = target.builder().pool_limit(4096).open().unwrap();
        let (a, b) = (device.new_stream().unwrap(), device.new_stream().unwrap());
        let mut quarters = [(); 4].map(|()| a.alloc::<u8>(1024).unwrap());
        let stall = Stall::new(&a)?;
        quarters.iter_mut().for_each(|quarter| a.fill(quarter, 1).unwrap());
        drop((quarters, a));
        let most = b.alloc::<u8>(3072).unwrap();
        let c = device.new_stream().unwrap();
        let rest = c.upload(&[2u8; 1024]).unwrap();
        let_mistakes_show();
        stall.release();
        device.synchronize().unwrap();
        assert!(c.download(&rest).unwrap() == [2; 1024]);
        drop(most);
    }

    fn a_block_that_is_busy_elsewhere_is_passed_over(target) {
        let device = target.open();
        let (a, b) = (device.new_stream().unwrap(), device.new_stream().unwrap());
        for bytes in [4096, 4 * MIB] {
            let mut old = a.alloc::<u8>(bytes).unwrap();
            let stall = Stall::new(&b)?;
            b.fill(&mut old, 1).unwrap();
            drop(old);
            assert!(a.download(&a.zeros::<u8>(bytes).unwrap()).unwrap() == vec![0; bytes]);
            stall.release();
        }
    }

    fn a_full_pool_reports_it_and_recovers(target) {
        let (builder, probe) = target.probed();
        let device = builder.pool_limit(8 * MIB + 4096).open().unwrap();
        let stream = device.stream();
        let all: Vec<_> = (0..8).map(|_| stream.zeros::<u8>(MIB).unwrap()).collect();
        refused(stream.alloc::<u8>(MIB), ErrorKind::OutOfMemory, &["1048576 bytes", "limit"]);
        drop(all);
        let whole = stream.zeros::<u8>(8 * MIB + 4096).unwrap();
        assert_eq!(probe.held(MemoryKind::Device), whole.len());
    }

    fn the_drivers_refusal_makes_the_pool_trim_and_retry(target) {
        let (builder, probe) = target.probed();
        let stream = builder.open().unwrap().stream();
        drop(stream.zeros::<u8>(2 * MIB).unwrap());
        probe.fail("allocate", 0, ErrorKind::OutOfMemory);
        let _large = stream.alloc::<u8>(5 * MIB).unwrap();
        assert_eq!(probe.held(MemoryKind::Device), 5 * MIB);
    }

    fn stats_follow_buffers_and_trim_frees_the_rest(target) {
        let (builder, probe) = target.probed();
        let device = builder.open().unwrap();
        let stats = || device.pool_stats().map(|it| (it.used(), it.reserved())).unwrap();
        let (kept, dropped) = (device.stream().upload(&[3u8; 1000]).unwrap(), device.stream().zeros::<u8>(16 * MIB).unwrap());
        assert_eq!(stats(), (16 * MIB + 1024, 18 * MIB));
        drop(dropped);
        assert_eq!(stats(), (1024, 18 * MIB));
        device.trim_pool().unwrap();
        assert_eq!((stats(), probe.held(MemoryKind::Device)), ((1024, 2 * MIB), 2 * MIB));
        assert_eq!(device.stream().download(&kept).unwrap(), [3; 1000]);
    }

    fn a_few_buffers_of_ever_new_sizes_settle_in_little_memory(target) {
        let (builder, probe) = target.probed();
        let (stream, mut rng) = (builder.open().unwrap().stream(), fastrand::Rng::with_seed(1));
        let mut alive: [Option<gpu_runtime::Buffer<u8>>; 8] = Default::default();
        let mut places = std::collections::HashSet::new();
        for step in 0..40_000 {
            let buffer = alive[step % 8].insert(stream.alloc(2_f64.powf(8.0 + 8.0 * rng.f64()) as usize).unwrap());
            places.extend(buffer.as_view().device_address().filter(|_| step >= 30_000));
        }
        assert!(places.len() < 300 && probe.held(gpu_runtime::MemoryKind::Device) <= 4 << 20, "{}", places.len());
    }

    fn growing_requests_do_not_hoard_memory(target) {
        let device = target.open();
        (10..50).for_each(|step| drop(device.stream().alloc::<u8>(step * 2 * MIB).unwrap()));
        assert!(device.pool_stats().unwrap().reserved() < 400 * MIB);
    }
}
