//! What every process gives up, the supervisor included.

use std::ffi::CString;

use caps::{CapSet, Capability};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{self, User};

use crate::Error;

const MAX_OPEN_FILES: u64 = 16_384;

/// Drops every capability and the means to regain one, and hides the process's memory from others
/// of its uid.
pub fn drop_privileges(new_user: Option<&User>) -> Result<(), Error> {
    if caps::has_cap(None, CapSet::Effective, Capability::CAP_SETPCAP)? {
        caps::clear(None, CapSet::Bounding)?;
    }
    if let Some(user) = new_user.filter(|user| user.uid != unistd::geteuid()) {
        change_to(user).map_err(|cause| Error::User(user.name.clone(), cause))?;
    }
    for set in [CapSet::Ambient, CapSet::Inheritable, CapSet::Permitted] {
        caps::clear(None, set)?;
    }
    prctl::set_no_new_privs()?;
    prctl::set_dumpable(false)?;
    Ok(())
}

fn change_to(user: &User) -> nix::Result<()> {
    let name = CString::new(user.name.as_str()).map_err(|_| nix::Error::EINVAL)?;
    unistd::initgroups(&name, user.gid)?;
    unistd::setresgid(user.gid, user.gid, user.gid)?;
    unistd::setresuid(user.uid, user.uid, user.uid)
}

pub(crate) fn limit_resources() -> nix::Result<()> {
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    setrlimit(Resource::RLIMIT_MEMLOCK, 0, 0)?;
    let open_files = getrlimit(Resource::RLIMIT_NOFILE)?.1.min(MAX_OPEN_FILES);
    setrlimit(Resource::RLIMIT_NOFILE, open_files, open_files)
}
