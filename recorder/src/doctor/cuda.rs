//! The NVIDIA driver and its devices.
#![allow(unsafe_code, reason = "the driver is a C library")]

use super::{Diagnosis, Finding};
use crate::backends::cuda::{HOW_TO_GET_DISASSEMBLER, find_disassembler, self_test};
use crate::driver_library::{Library, place, text_of};
use crate::isa::sass::Architecture;

const NO_DEVICE: i32 = 100;
/// Volta is the first architecture that has the instructions by which a twin logs.
const OLDEST: u32 = 70;

/// A device, and its compute capability times ten.
fn device(driver: &Library, ordinal: usize) -> Result<(Finding, u32), i32> {
    let (mut handle, mut name) = (0u32, [0u8; 256]);
    // SAFETY: the arguments are as cuda.h has them.
    unsafe {
        driver.call(c"cuDeviceGet", &[place(&mut handle), ordinal])?;
        driver.call(c"cuDeviceGetName", &[place(&mut name), name.len(), handle as usize])?;
    }
    let architecture = driver.architecture_of(handle as usize)?;
    let name = format!("{} (sm_{architecture})", text_of(&name));
    let finding = if architecture >= OLDEST {
        Finding::good(name)
    } else {
        Finding::bad(format!("{name} is older than sm_{OLDEST}, so only --backend debugger records it"))
    };
    Ok((finding, architecture))
}

/// Runs the self-test of rewritten machine code on each of some architectures that can have it.
fn self_tests(driver: &Library, mut architectures: Vec<u32>) -> Vec<Finding> {
    architectures.sort_unstable();
    architectures.dedup();
    let Some(file) = driver.file_of(c"cuInit").filter(|_| find_disassembler().is_some()) else { return Vec::new() };
    let test = |architecture: Architecture| match self_test(&file, architecture.number) {
        Ok(()) => Finding::good(format!("rewritten machine code passes its self-test on {architecture}")),
        Err(cause) => Finding::bad(format!("rewritten machine code fails its self-test on {architecture}: {cause}")),
    };
    architectures.into_iter().filter_map(Architecture::new).map(test).collect()
}

fn devices() -> Vec<Finding> {
    let Some(driver) = Library::open("libcuda.so.1") else {
        return vec![Finding::bad("there is no NVIDIA driver (libcuda.so.1)").mended_by("apt install nvidia-driver")];
    };
    let mut count = 0u32;
    // SAFETY: the arguments are as cuda.h has them.
    let counted =
        unsafe { driver.call(c"cuInit", &[0]).and_then(|()| driver.call(c"cuDeviceGetCount", &[place(&mut count)])) };
    match counted.and_then(|()| (0..count as usize).map(|ordinal| device(&driver, ordinal)).collect()) {
        Ok((devices, architectures)) if count > 0 => {
            Vec::into_iter(devices).chain(self_tests(&driver, architectures)).collect()
        }
        Ok(_) | Err(NO_DEVICE) => {
            vec![Finding::bad("the NVIDIA driver finds no device. CUDA_VISIBLE_DEVICES may hide it")]
        }
        Err(status) => {
            vec![Finding::bad(format!("the NVIDIA driver fails with error {status}. nvidia-smi may say why"))]
        }
    }
}

fn disassembler() -> Finding {
    const PURPOSE: &str = "reads the machine code of kernels that have no PTX";
    match find_disassembler() {
        Some(path) => Finding::good(format!("{} {PURPOSE}", path.display())),
        None => Finding::bad(format!("nvdisasm, which {PURPOSE}, was not found")).mended_by(HOW_TO_GET_DISASSEMBLER),
    }
}

pub fn diagnose() -> Diagnosis {
    let mut findings = devices();
    let can_record = findings.iter().any(|device| device.works);
    findings.push(disassembler());
    Diagnosis { backend: "cuda", purpose: "CUDA, Triton, Numba and CuPy kernels", can_record, findings }
}
