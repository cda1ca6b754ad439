//! Finds out which backends can record on this machine, and how to get what is missing.

mod cuda;
mod native;
mod opencl;

use crate::programs::find_on_path;

/// One thing that a backend needs or can use: a device, a library or a tool.
pub struct Finding {
    /// Whether it is there and will do.
    pub works: bool,
    /// What it is, and what follows for recording.
    pub text: String,
    /// The command that gets what is missing, if one does.
    pub mend: Option<String>,
}

/// What was found for one backend.
pub struct Diagnosis {
    /// Its name, as `--backend` takes it.
    pub backend: &'static str,
    /// What it records.
    pub purpose: &'static str,
    /// Whether it can record anything here.
    pub can_record: bool,
    /// Its devices, libraries and tools.
    pub findings: Vec<Finding>,
}

impl Finding {
    fn good(text: impl Into<String>) -> Self {
        Self { works: true, text: text.into(), mend: None }
    }

    fn bad(text: impl Into<String>) -> Self {
        Self { works: false, text: text.into(), mend: None }
    }

    fn mended_by(self, mend: &str) -> Self {
        Self { mend: Some(mend.to_owned()), ..self }
    }

    /// Whether a command is on `PATH`. `purpose` follows its name.
    fn tool(name: &str, purpose: &str, mend: &str) -> Self {
        match find_on_path(name) {
            Some(path) => Self::good(format!("{} {purpose}", path.display())),
            None => Self::bad(format!("{name}, which {purpose}, is not on PATH")).mended_by(mend),
        }
    }
}

/// Looks at every backend. It loads the machine's drivers into this process.
pub fn diagnose() -> [Diagnosis; 4] {
    [cuda::diagnose(), opencl::diagnose(), native::cpu(), native::debugger()]
}
