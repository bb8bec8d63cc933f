//! Confinement by the kernel.

#[cfg(target_os = "linux")]
mod linux;

/// Why a process cannot be confined.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SandboxError {
    /// The system lacks what the sandbox is built on.
    #[error("the sandbox needs seccomp and Landlock ABI 6 (Linux 6.12), and {0}")]
    Unsupported(String),
}

/// Tells whether this system can confine a process.
///
/// # Errors
/// Names what it lacks.
pub fn sandbox_support() -> Result<(), SandboxError> {
    #[cfg(target_os = "linux")]
    return linux::support::check().map_err(SandboxError::Unsupported);
    #[cfg(not(target_os = "linux"))]
    Err(SandboxError::Unsupported("this system is not Linux".into()))
}
