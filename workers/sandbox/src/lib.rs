//! Confines the calling process to its [`Rights`], for good.
//!
//! Landlock decides which paths and ports can be reached. What it covers depends on the kernel,
//! and all of Bulkhead's processes share a uid, so a seccomp allow-list closes the rest.

mod paths;
mod peer;
mod privilege;
mod programs;
mod rights;
mod schedule;
mod syscall_sets;
mod syscalls;

use bulkhead_ipc::Confinement;
pub use landlock::ABI;
use nix::sys::prctl;
use nix::sys::signal::Signal;
pub use peer::Peer;
pub use privilege::drop_privileges;
pub use programs::Programs;
pub use rights::{HeldFiles, Network, Rights};
pub use schedule::schedule_in_batches;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this kernel does not offer Landlock, so Bulkhead cannot confine its processes. Boot Linux \
         5.13 or later with `landlock` in the `lsm=` list, and in a container allow the three \
         landlock_* system calls. To run on seccomp alone, set `allow_no_landlock = true` under \
         [sandbox]"
    )]
    NoLandlock,
    #[error("Landlock refused the rules: {0}")]
    Landlock(#[from] landlock::RulesetError),
    #[error("cannot build the seccomp filter: {0}")]
    Filter(#[from] seccompiler::BackendError),
    #[error("cannot install the seccomp filter: {0}")]
    Seccomp(#[from] seccompiler::Error),
    #[error("cannot drop capabilities: {0}")]
    Capabilities(#[from] caps::errors::CapsError),
    #[error("cannot change to the user {0}: {1}. Start Bulkhead as root or as that user")]
    User(String, nix::Error),
    #[error("cannot drop privileges: {0}")]
    System(#[from] nix::Error),
}

#[derive(Clone, Copy)]
pub struct Sandbox {
    pub allow_no_landlock: bool,
    /// The newest Landlock features to ask for. Tests lower it to stand in for older kernels.
    pub abi: ABI,
    /// Off for a service, and for a process that has children to end when it sees its parent go.
    pub dies_with_parent: bool,
}

impl Sandbox {
    pub fn new(allow_no_landlock: bool) -> Self {
        Self { allow_no_landlock, abi: ABI::V7, dies_with_parent: true }
    }

    /// Limits the paths and ports of the calling thread, and of what it starts, still further.
    pub fn narrow_thread(rights: &Rights) -> Result<(), Error> {
        // ABI 5 has no scopes, so the rest of the process can still signal what is started.
        Ok(paths::restrict(rights, ABI::V5).map(drop)?)
    }

    /// Call this before starting a thread: Landlock binds only the caller and its later threads.
    pub fn enter(self, rights: &Rights) -> Result<Confinement, Error> {
        drop_privileges(None)?;
        privilege::limit_resources()?;
        // After the credentials are final, because a change of them clears it.
        prctl::set_pdeathsig(self.dies_with_parent.then_some(Signal::SIGKILL))?;

        let landlock_abi = paths::restrict(rights, self.abi)?;
        if landlock_abi.is_none() && !self.allow_no_landlock {
            return Err(Error::NoLandlock);
        }
        let capabilities = caps::read(None, caps::CapSet::Permitted)?.len();
        let no_new_privs = prctl::get_no_new_privs()?;
        syscalls::restrict(rights, landlock_abi)?;
        Ok(Confinement {
            pid: std::process::id(),
            uid: nix::unistd::geteuid().as_raw(),
            landlock_abi,
            // No filter lets this call through, so its failure shows that one is in force.
            seccomp: prctl::get_no_new_privs().is_err(),
            no_new_privs,
            capabilities,
            rights: rights.in_words(landlock_abi),
        })
    }
}
