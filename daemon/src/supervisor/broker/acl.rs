//! A file's POSIX ACL, in the form that Linux keeps it in an extended attribute.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Buf;
use rustix::fs::{XattrFlags, fsetxattr, getxattr};
use rustix::io::Errno;

const ATTRIBUTE: &str = "system.posix_acl_access";
const LONGEST_ATTRIBUTE: usize = 64 << 10;
const VERSION: u32 = 2;

// The entries' tags, in the order that the kernel wants.
const OWNER: u16 = 0x01;
const NAMED_USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const NAMED_GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;

const NO_ID: u32 = u32::MAX;
const READ_AND_WRITE: u16 = 0o6;

/// Permission bits, by tag and id.
pub struct Acl(BTreeMap<(u16, u32), u16>);

impl Acl {
    /// `None` if the file system has no ACLs. A file that has none has the one that its mode says.
    pub fn of(path: &Path, metadata: &Metadata) -> io::Result<Option<Self>> {
        let mut attribute = vec![0; LONGEST_ATTRIBUTE];
        let entries = match getxattr(path, ATTRIBUTE, &mut attribute[..]) {
            Ok(length) => {
                let entries = attribute[..length].get(size_of_val(&VERSION)..).unwrap_or_default();
                let parse = |mut entry: &[u8]| {
                    let (tag, bits, id) =
                        (entry.get_u16_le(), entry.get_u16_le(), entry.get_u32_le());
                    ((tag, id), bits)
                };
                entries.chunks_exact(8).map(parse).collect()
            }
            Err(Errno::NODATA) => [(OWNER, 6), (OWNING_GROUP, 3), (OTHERS, 0)]
                .map(|(tag, shift)| ((tag, NO_ID), (metadata.mode() >> shift) as u16 & 0o7))
                .into(),
            Err(Errno::NOTSUP) => return Ok(None),
            Err(cause) => return Err(cause.into()),
        };
        Ok(Some(Self(entries)))
    }

    /// Gives everyone on a file of ours what this gives them on `database`. `has_group` says
    /// whether our file has the database's group.
    pub fn for_sidecar(self, database: &Metadata, has_group: bool) -> Self {
        let Self(mut entries) = self;
        let mask = entries.remove(&(MASK, NO_ID)).unwrap_or(READ_AND_WRITE);
        for ((tag, _), bits) in &mut entries {
            *bits &= if *tag == OTHERS { READ_AND_WRITE } else { READ_AND_WRITE & mask };
        }
        entries.insert((OWNER, NO_ID), READ_AND_WRITE);
        if database.uid() != nix::unistd::geteuid().as_raw() {
            entries.insert((NAMED_USER, database.uid()), READ_AND_WRITE);
        }
        if !has_group {
            let others = entries.get(&(OTHERS, NO_ID)).copied().unwrap_or(0);
            let group = entries.insert((OWNING_GROUP, NO_ID), others).unwrap_or(0);
            *entries.entry((NAMED_GROUP, database.gid())).or_default() |= group;
        }
        if entries.keys().any(|(tag, _)| [NAMED_USER, NAMED_GROUP].contains(tag)) {
            entries.insert((MASK, NO_ID), READ_AND_WRITE);
        }
        Self(entries)
    }

    pub fn apply_to(&self, file: &File) -> io::Result<()> {
        let mut attribute = VERSION.to_le_bytes().to_vec();
        for ((tag, id), bits) in &self.0 {
            attribute.extend(tag.to_le_bytes());
            attribute.extend(bits.to_le_bytes());
            attribute.extend(id.to_le_bytes());
        }
        Ok(fsetxattr(file, ATTRIBUTE, &attribute, XattrFlags::empty())?)
    }
}
