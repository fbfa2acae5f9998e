//! A driver that cannot be loaded at first, and can be later.

use std::{env, fs, path};

use gpu_runtime::{Device, ErrorKind};

use crate::installation::{CUDA, FOLDER, with};

#[test]
fn a_driver_that_failed_to_load_is_tried_again() {
    with(&[CUDA], &[], || {
        let library = path::Path::new(&env::var(FOLDER).unwrap()).join(CUDA.0);
        let whole = fs::read(&library).unwrap();
        fs::write(&library, "").unwrap();
        assert_eq!(Device::open("cuda").unwrap_err().kind(), ErrorKind::NoDevice);
        fs::write(&library, whole).unwrap();
        let stream = Device::open("cuda").unwrap().stream();
        assert_eq!(stream.download(&stream.upload(&[5u8]).unwrap()).unwrap(), [5]);
    });
}
