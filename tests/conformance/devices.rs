//! Finding, opening and closing devices.

use std::thread;

use gpu_core::MemoryKind;
use gpu_runtime::{Device, DeviceKind, ErrorKind};
use gpu_tests::{Case, Target, cases};

use crate::{MIB, noise, refused};

struct Broken(&'static str, ErrorKind);

impl gpu_core::Backend for Broken {
    fn name(&self) -> &'static str {
        self.0
    }

    fn discover(&self) -> gpu_core::Result<gpu_core::Inventory> {
        Err(gpu_core::Error::new(self.1, "broken"))
    }

    fn open(
        &self,
        _: &gpu_core::Properties,
    ) -> gpu_core::Result<std::sync::Arc<dyn gpu_core::Context>> {
        unreachable!("it lists no device")
    }
}

pub const CASES: &[Case] = cases![
    describes_itself,
    every_name_gives_the_same_device_and_stream,
    a_buffer_keeps_the_shared_device_open,
    a_wrong_name_lists_what_exists,
    gpu_never_means_a_cpu,
    a_broken_driver_is_an_error_and_a_missing_one_is_a_reason,
    any_order_of_drops_on_any_thread_releases_everything,
    a_failure_in_a_drop_is_kept,
    a_lost_device_keeps_its_first_cause_and_frees_nothing,
];

fn describes_itself(target: &Target) {
    let device = target.open();
    let info = device.info();
    assert_eq!(info.backend(), target.backend);
    assert!(
        !info.name().is_empty()
            && !info.architecture().is_empty()
            && !info.driver_version().is_empty()
    );
    assert!(
        info.compute_units() >= 1
            && info.max_group_size() >= 64
            && info.shared_memory() >= 16 << 10
    );
    assert!(info.max_allocation() <= info.total_memory());
    let memory = device.memory_info().unwrap();
    assert_eq!(memory.total(), info.total_memory());
    assert!(memory.free().is_none_or(|free| (1..=memory.total()).contains(&free)));

    let listed =
        gpu_runtime::backends().into_iter().find(|it| it.name() == info.backend()).unwrap();
    assert!(listed.devices().iter().any(|it| it.selector() == info.selector()));
}

fn every_name_gives_the_same_device_and_stream(target: &Target) {
    let device = Device::open(target.selector).unwrap();
    let info = device.info();
    let identities = [info.uuid(), info.pci_address().map(str::to_owned)].into_iter().flatten();
    let mut names: Vec<String> = identities.map(|it| format!("{}:{it}", info.backend())).collect();
    names.extend([info.selector().to_owned(), format!("  {}\n", info.selector().to_uppercase())]);
    for name in names {
        let again = Device::open(&name).unwrap();
        assert!(again == device && again.stream() == device.stream(), "{name}");
    }
    assert_ne!(target.open(), device);
}

fn a_buffer_keeps_the_shared_device_open(target: &Target) {
    let buffer = Device::open(target.selector).unwrap().stream().upload(&[7u8]).unwrap();
    assert_eq!(Device::open(target.selector).unwrap().stream().download(&buffer).unwrap(), [7]);
}

fn a_wrong_name_lists_what_exists(target: &Target) {
    let present = target.open().info().selector().to_owned();
    for name in ["cdua:0", "", &format!("{}:99", target.backend), &format!("{}:x", target.backend)]
    {
        refused(Device::open(name), ErrorKind::NoDevice, &[&format!("`{name}`"), &present]);
    }
}

fn gpu_never_means_a_cpu(target: &Target) {
    let (builder, _) = target.probed();
    let opened = builder.select("gpu").open();
    match target.open().info().kind() {
        DeviceKind::Gpu => assert_eq!(opened.unwrap().info().kind(), DeviceKind::Gpu),
        _ => assert!(opened.map_or_else(
            |it| it.kind() == ErrorKind::NoDevice,
            |it| it.info().kind() == DeviceKind::Gpu
        )),
    }
}

fn a_broken_driver_is_an_error_and_a_missing_one_is_a_reason(target: &Target) {
    let open =
        |kind| target.builder().backend(std::sync::Arc::new(Broken(target.backend, kind))).open();
    refused(open(ErrorKind::Driver), ErrorKind::Driver, &["broken"]);
    refused(open(ErrorKind::NoDriver), ErrorKind::NoDevice, &["broken"]);
}

fn any_order_of_drops_on_any_thread_releases_everything(target: &Target) {
    for seed in 0..6 {
        let (builder, probe) = target.probed();
        let device = builder.open().unwrap();
        let stream = device.new_stream().unwrap();
        let kernel = device
            .compile("KERNEL void k(GLOBAL u8* p) { p[0] = 1; }")
            .unwrap()
            .kernel("k")
            .unwrap();
        let mut buffer = stream.upload(&noise(3 * MIB, seed)).unwrap();
        // SAFETY: one item writes the first element.
        unsafe {
            device.stream().launch(&kernel, gpu_runtime::Grid::new([1], [1]), (&mut buffer,))
        }
        .unwrap();
        let event = stream.record().unwrap();

        let mut parts: Vec<Box<dyn Send>> = vec![
            Box::new(device),
            Box::new(stream),
            Box::new(kernel),
            Box::new(buffer),
            Box::new(event),
        ];
        fastrand::Rng::with_seed(seed).shuffle(&mut parts);
        parts.into_iter().for_each(|part| thread::spawn(move || drop(part)).join().unwrap());

        assert_eq!((probe.held(MemoryKind::Device), probe.held(MemoryKind::Pinned)), (0, 0));
        for (made, released) in [
            ("create_queue", "release_queue"),
            ("record_event", "release_event"),
            ("load", "unload"),
        ] {
            assert_eq!(probe.calls(made), probe.calls(released), "{made}");
        }
    }
}

fn a_failure_in_a_drop_is_kept(target: &Target) {
    let (builder, probe) = target.probed();
    let device = builder.open().unwrap();
    probe.fail("release_queue", 0, ErrorKind::Driver);
    drop(device.new_stream().unwrap());
    assert_eq!(device.take_error().unwrap().message(), "an injected fault");
    assert!(device.take_error().is_none());

    drop(device.stream().alloc::<u8>(1).unwrap());
    probe.fail("free", 0, ErrorKind::Driver);
    refused(device.close(), ErrorKind::Driver, &["injected"]);
    target.open().close().unwrap();
}

fn a_lost_device_keeps_its_first_cause_and_frees_nothing(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    let mut buffer = stream.alloc::<u8>(16).unwrap();
    probe.fail("fill", 0, ErrorKind::DeviceLost);
    assert!(stream.fill(&mut buffer, 1).unwrap_err().is_fatal());
    let calls = probe.all_calls();
    refused(stream.download(&buffer), ErrorKind::DeviceLost, &["injected"]);
    refused(stream.alloc::<u8>(16), ErrorKind::DeviceLost, &["injected"]);
    drop((buffer, stream));
    assert_eq!(probe.all_calls(), calls);
}
