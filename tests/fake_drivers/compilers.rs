//! Finding and choosing NVRTC and hiprtc.

use std::{env, fs};

use gpu_runtime::{Device, ErrorKind};

use crate::installation::{CUDA, FOLDER, HIP, HIPRTC, Library, NVRTC, machine_has_rocm, with};

const NVRTC_13: Library = (NVRTC.0, NVRTC.1, &["-DOLDEST=75"]);
const NVRTC_12: Library = ("libnvrtc.so.12", NVRTC.1, &[]);

fn compiles(selector: &str) -> bool {
    Device::open(selector).unwrap().compile("").unwrap().kernel("report").is_ok()
}

#[test]
fn the_newest_nvrtc_that_knows_the_device_is_used() {
    with(&[CUDA, NVRTC_13, NVRTC_12], &[("FAKE_CAPABILITY", "7")], || {
        assert!(compiles("cuda:1") && compiles("cuda:0"));
    });
    with(&[CUDA, NVRTC_13], &[("FAKE_CAPABILITY", "2")], || {
        let error = Device::open("cuda:0").unwrap().compile("").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.message().contains("sm_20") && error.hint().is_some(), "{error}");
    });
}

#[test]
fn hiprtc_is_found_in_the_sdk_when_it_is_not_beside_the_runtime() {
    let in_sdk = ("sdk/bin/libhiprtc.so.7", HIPRTC.1, HIPRTC.2);
    with(&[CUDA, NVRTC, HIP, in_sdk], &[("HIP_PATH", "{folder}/sdk")], || assert!(compiles("hip")));
}

#[test]
fn a_compiler_that_failed_to_load_is_tried_again() {
    if machine_has_rocm() {
        return eprintln!("skipped: this machine's own hiprtc would be loaded");
    }
    with(&[CUDA, NVRTC, HIP, HIPRTC], &[], || {
        let folder = env::var(FOLDER).unwrap();
        for (selector, library) in [("cuda", NVRTC.0), ("hip", HIPRTC.0)] {
            let path = format!("{folder}/{library}");
            let aside = format!("{folder}/aside");
            let device = Device::open(selector).unwrap();
            fs::rename(&path, &aside).unwrap();
            let first = device.compile("").map(drop).map_err(|error| error.kind());
            fs::rename(&aside, &path).unwrap();
            // A machine's own NVRTC may stand in for the missing one.
            assert!(first == Err(ErrorKind::Unsupported) || selector == "cuda");
            assert!(compiles(selector));
        }
    });
}
