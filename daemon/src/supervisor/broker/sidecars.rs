//! Makes sidecars that all who may use the database can use, its owner first. Bulkhead may be
//! killed while they exist, and an owner that cannot open them cannot open its database.

use std::ffi::CString;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use bulkhead_ipc::{FileRefusal, Sidecar};
use nix::sys::statvfs::statvfs;
use nix::unistd::{self, AccessFlags, Gid, User};

use super::acl::Acl;
use super::{folder_of, open_regular};

/// A log's index, and a few pages of log or journal.
const LEAST_FREE_BYTES: u64 = 64 << 10;

/// Fails if a commit could not use the files, or would shut their owner out.
pub fn check_write(database: &Path) -> Result<(), FileRefusal> {
    let may = |path: &Path, use_| unistd::access(path, use_).map_err(io::Error::from);
    let read_and_write = AccessFlags::R_OK | AccessFlags::W_OK;
    let disk = statvfs(folder_of(database)).map_err(io::Error::from)?;
    // Asked first, because `access` would name the permissions and hide this.
    if disk.flags().contains(nix::sys::statvfs::FsFlags::ST_RDONLY) {
        return Err(FileRefusal::Errno(libc::EROFS));
    }
    may(database, read_and_write)?;
    may(folder_of(database), read_and_write | AccessFlags::X_OK)?;
    for sidecar in Sidecar::ALL {
        match may(&sidecar.beside(database), read_and_write) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            allowed => allowed?,
        }
    }
    check_owner_is_served(database, &database.metadata()?)?;
    // A file system that reports no size, as some do, is taken to have room.
    if disk.blocks() > 0 && disk.blocks_available() * disk.fragment_size() < LEAST_FREE_BYTES {
        return Err(FileRefusal::Errno(libc::ENOSPC));
    }
    Ok(())
}

pub fn open_or_create(database: &Path, sidecar: Sidecar) -> Result<File, FileRefusal> {
    let path = sidecar.beside(database);
    match open_regular(&path, true) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
        opened => return Ok(opened?),
    }
    let model = database.metadata()?;
    check_owner_is_served(database, &model)?;
    // It gets its name last, so that the owner never meets it without its permissions.
    let draft = tempfile::Builder::new().prefix(".bulkhead-").tempfile_in(folder_of(database));
    let draft = draft.map_err(errno_of)?;
    let has_group = fchown(&draft, None, Some(model.gid())).is_ok();
    match Acl::of(database, &model)? {
        Some(acl) => acl.for_sidecar(&model, has_group).apply_to(draft.as_file())?,
        None => draft.as_file().set_permissions(plain_mode(&model, has_group))?,
    }
    match draft.persist_noclobber(&path) {
        Err(cause) if cause.error.kind() == io::ErrorKind::AlreadyExists => {
            Ok(open_regular(&path, true)?)
        }
        named => Ok(named.map_err(|cause| cause.error)?),
    }
}

/// tempfile adds the path to an error, and so loses its number.
fn errno_of(cause: io::Error) -> FileRefusal {
    FileRefusal::Errno(match cause.kind() {
        io::ErrorKind::PermissionDenied => libc::EACCES,
        io::ErrorKind::ReadOnlyFilesystem => libc::EROFS,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => libc::ENOSPC,
        _ => libc::EIO,
    })
}

fn check_owner_is_served(database: &Path, model: &Metadata) -> Result<(), FileRefusal> {
    if model.uid() == unistd::geteuid().as_raw() {
        return Ok(());
    }
    if folder_of(database).metadata()?.mode() & libc::S_ISVTX != 0 {
        return Err(FileRefusal::StickyFolder);
    }
    if Acl::of(database, model)?.is_none() && !mode_serves_owner(model) {
        return Err(FileRefusal::NoAcls);
    }
    Ok(())
}

/// Whether the owner could write a file of ours that has the database's mode and group.
fn mode_serves_owner(model: &Metadata) -> bool {
    let group = Gid::from_raw(model.gid());
    let we_are_members = unistd::getegid() == group
        || unistd::getgroups().is_ok_and(|groups| groups.contains(&group));
    let owner_is_member = || {
        let owner = User::from_uid(model.uid().into()).ok().flatten()?;
        let groups = unistd::getgrouplist(&CString::new(owner.name).ok()?, owner.gid).ok()?;
        Some(groups.contains(&group))
    };
    let allows = |bits| model.mode() & bits == bits;
    model.uid() == 0
        || allows(0o066)
        || (allows(0o060) && we_are_members && owner_is_member() == Some(true))
}

/// Our own group must not get what was meant for the database's.
fn plain_mode(model: &Metadata, has_group: bool) -> Permissions {
    let others = model.mode() & 0o006;
    let group = if has_group { model.mode() & 0o060 } else { others << 3 };
    Permissions::from_mode(0o600 | group | others)
}
