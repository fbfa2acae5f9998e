//! The UUIDs of unusual devices: AMD cards that have none, and MIG instances.

use gpu_runtime::Device;

use crate::installation::{CUDA, HIP, with};

#[test]
fn an_amd_card_with_no_id_has_no_uuid() {
    with(&[CUDA, (HIP.0, HIP.1, &["-DWITHOUT_UUID"])], &[], || {
        for selector in ["hip:0", "hip:1"] {
            assert_eq!(Device::open(selector).unwrap().info().uuid(), None);
        }
    });
}

#[test]
fn each_mig_instance_has_its_own_uuid() {
    with(&[(CUDA.0, CUDA.1, &["-DWITH_MIG"])], &[], || {
        let uuid = "b1b1b1b1-b1b1-b1b1-b1b1-b1b1b1b1b1b1";
        for name in [uuid, &format!("MIG-{uuid}")] {
            assert_eq!(Device::open(name).unwrap().info().selector(), "cuda:1");
        }
    });
}
