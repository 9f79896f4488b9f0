//! The database's path, and what an administrator has to do when it cannot be used.

use std::io;
use std::path::{Path, PathBuf};

use bulkhead_ipc::{Error, FileRefusal, FileRequest};
use nix::unistd::{AccessFlags, access, geteuid};

use crate::file::Stamp;
use crate::supervisor;

#[derive(Clone)]
pub struct Location {
    pub path: PathBuf,
    /// Whether the source has writes on, so that one fix gives all that it needs.
    pub is_written: bool,
}

impl Location {
    pub fn stamp(&self) -> Result<Stamp, Error> {
        let metadata = self.path.metadata().map_err(|cause| self.cannot_read(&cause))?;
        Ok(Stamp::of(&metadata))
    }

    /// With links resolved: sidecars lie beside this name.
    pub fn real_path(&self) -> Result<PathBuf, Error> {
        self.path.canonicalize().map_err(|cause| self.cannot_read(&cause))
    }

    /// Fails as a commit would, for want of permission or of space.
    pub fn check_write(&self) -> Result<(), Error> {
        self.stamp()?;
        supervisor::ask(FileRequest::CheckWrite).map(drop).map_err(|why| self.cannot_write(why))
    }

    pub fn cannot_read(&self, cause: &io::Error) -> Error {
        let shown = self.path.display();
        let is_in_tmp = self.path.starts_with("/tmp") || self.path.starts_with("/var/tmp");
        let (message, hint) = match cause.raw_os_error() {
            Some(libc::ENOENT) if is_in_tmp => (
                format!("the database {shown} does not exist"),
                format!(
                    "Correct the source's path. If this is the systemd service, it has a /tmp of \
                     its own: add BindPaths={} with `systemctl edit bulkhead`, and restart.",
                    quoted(folder_of(&self.path))
                ),
            ),
            Some(libc::ENOENT) => (
                format!("the database {shown} does not exist"),
                "Correct the source's path, or create the file.".to_owned(),
            ),
            Some(libc::EACCES) => (
                format!(
                    "the database {shown}, or a sidecar of it, is not readable: permission denied"
                ),
                self.how_to_grant(),
            ),
            Some(libc::EINVAL) => (
                format!("{shown} is not a regular file"),
                "Set the source's path to a SQLite database file.".to_owned(),
            ),
            Some(libc::ELOOP) => (
                format!("cannot open {shown}: it is a loop of links, or a sidecar of it is a link"),
                "Make its -wal, -shm and -journal files regular files.".to_owned(),
            ),
            _ => (format!("cannot open {shown}: {cause}"), "Check the source's path.".to_owned()),
        };
        Error::unavailable(message, hint)
    }

    pub fn cannot_write(&self, refusal: FileRefusal) -> Error {
        let folder = quoted(folder_of(&self.best_known_path()));
        let shuts_out = "the database's owner could be shut out by the sidecars of a write";
        let (why, hint) = match refusal {
            FileRefusal::Errno(libc::ENOSPC | libc::EDQUOT) => (
                "its disk is full".to_owned(),
                format!(
                    "Nothing was changed, and reads still work. Have the administrator free space at {folder}."
                ),
            ),
            FileRefusal::Errno(libc::EROFS) => (
                "its file system is read-only".to_owned(),
                format!(
                    "Under systemd, add ReadWritePaths={folder} with `systemctl edit bulkhead`, and restart."
                ),
            ),
            FileRefusal::Errno(libc::EACCES | libc::EPERM) => {
                ("permission denied".to_owned(), self.how_to_grant())
            }
            FileRefusal::Errno(errno) => (
                io::Error::from_raw_os_error(errno).to_string(),
                "Have the administrator check the disk, and the source's path.".to_owned(),
            ),
            FileRefusal::StickyFolder => (
                format!("{shuts_out}, which it may not remove from a sticky folder"),
                format!(
                    "Move the database to a folder of its own. If {folder} is that, run as root: chmod -t {folder}"
                ),
            ),
            FileRefusal::NoAcls => (
                format!("{shuts_out}, since this file system has no ACLs"),
                "Put the owner and Bulkhead's user in the file's group, let that group write the \
                 file and its folder, and restart both. Or run Bulkhead as the owner."
                    .to_owned(),
            ),
        };
        Error::unavailable(format!("the database cannot be written: {why}"), hint)
    }

    pub fn not_a_database(&self) -> Error {
        let message = format!("{} is not a SQLite database", self.path.display());
        Error::unavailable(
            message,
            "Set the source's path to a SQLite 3 file that is not encrypted.",
        )
    }

    /// The owner makes its sidecars anew each time, so the folder has to hand the grant on. Its
    /// default ACL is copied from the file, or new files would get the folder's wider rights. It
    /// has nothing for others, since it overrides the umask; SQLite sets a sidecar's mode itself.
    fn how_to_grant(&self) -> String {
        let (uid, path) = (geteuid(), self.best_known_path());
        let (file, folder) = (quoted(&path), quoted(folder_of(&path)));
        let (verb, rights) = if self.is_written { ("write", "rw") } else { ("read", "r") };
        let closed =
            path.ancestors().skip(1).filter(|above| access(*above, AccessFlags::X_OK).is_err());
        let closed = Vec::from_iter(closed.map(quoted)).join(" ");

        // setfacl widens an ACL's mask, which would revive the grants that a chmod has ended.
        let changed = format!("{file}* {closed} {}", if self.is_written { &folder } else { "" });
        let mut commands = vec![
            format!(
                "getfacl -p {} | sed 's/:...[[:space:]]*#effective:/:/' | setfacl --restore=-",
                changed.trim_end()
            ),
            format!("setfacl -m u:{uid}:{rights} {file}*"),
        ];
        if !closed.is_empty() {
            commands.push(format!("setfacl -m u:{uid}:x {closed}"));
        }
        if self.is_written {
            commands.push(format!("setfacl -m u:{uid}:rwx {folder}"));
        }
        commands.push(format!("getfacl -cp {file} | setfacl -d -M- -m u::rwx,o::- {folder}"));
        format!(
            "Let uid {uid} {verb} the file, and the sidecars that its owner makes now and later. \
             Every new file in that folder then gets the database's grants. Run as root: {}",
            commands.join("; ")
        )
    }

    fn best_known_path(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}
