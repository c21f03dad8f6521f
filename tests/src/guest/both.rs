//! The same guest on both x86-64 kernels, booted once for all the tests that read it.

use std::sync::OnceLock;
use std::thread;

use super::{Guest, Kernel, Outputs};

const KERNELS: [Kernel; 2] = [Kernel::Linux6_1, Kernel::Linux6_12];

pub struct BothKernels {
    build: fn(Kernel) -> Guest,
    /// A failed boot is remembered, so that each test does not wait for it again.
    outputs: OnceLock<[Option<Outputs>; 2]>,
}

impl BothKernels {
    pub const fn new(build: fn(Kernel) -> Guest) -> Self {
        Self {
            build,
            outputs: OnceLock::new(),
        }
    }

    /// Also prints each kernel's name, which tells where a test that fails had got to.
    pub fn each(&self) -> impl Iterator<Item = (Kernel, &Outputs)> {
        (KERNELS.into_iter().enumerate()).map(|(index, kernel)| {
            println!("on {kernel:?}");
            (kernel, self.get(index))
        })
    }

    pub fn linux_6_1(&self) -> &Outputs {
        self.get(0)
    }

    pub fn linux_6_12(&self) -> &Outputs {
        self.get(1)
    }

    fn get(&self, index: usize) -> &Outputs {
        let build = self.build;
        let outputs = self.outputs.get_or_init(|| {
            let boots = KERNELS.map(|kernel| thread::spawn(move || build(kernel).boot()));
            boots.map(|boot| boot.join().ok())
        });
        outputs[index].as_ref().expect("the guest failed")
    }
}
