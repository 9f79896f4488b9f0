//! Images. Each is copied into the worker's own folder and hashed on the way, so what was checked
//! is what is used.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use bulkhead_ipc::{Code, Error};
use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use url::Url;

use crate::runner::Program;
use crate::settings::Settings;
use crate::{Lab, Request, names};

const LARGEST_HASHED_IN_A_PREVIEW: u64 = 1 << 30;
const DECOMPRESSORS: [(&str, &str); 3] = [(".zst", "zstd"), (".gz", "gzip"), (".xz", "xz")];

pub struct Image {
    pub role: &'static str,
    pub uri: String,
    is_url: bool,
    pub sha256: Option<String>,
}

impl Image {
    pub fn new(
        settings: &Settings,
        role: &'static str,
        uri: &str,
        sha256: Option<&str>,
    ) -> Result<Self, Error> {
        let sha256 = sha256.map(|digest| digest.trim().to_lowercase());
        if sha256
            .as_ref()
            .is_some_and(|digest| !hex::decode(digest).is_ok_and(|bytes| bytes.len() == 32))
        {
            return Err(Error::invalid(
                format!("{role}_sha256 is not a SHA-256"),
                "Give 64 hexadecimal digits.",
            ));
        }
        if !uri.contains("://") {
            return Ok(Self {
                role,
                uri: names::path(&format!("{role}_uri"), uri)?.to_owned(),
                is_url: false,
                sha256,
            });
        }
        // What is fetched is the parsed form, so curl cannot read it otherwise.
        let is_allowed = |url: &Url| {
            let is_under = |allowed: Url| {
                allowed.origin() == url.origin()
                    && Path::new(url.path()).starts_with(allowed.path())
            };
            url.username().is_empty()
                && url.password().is_none()
                && settings.image_origins.iter().flat_map(|origin| Url::parse(origin)).any(is_under)
        };
        let url = Url::parse(uri).ok().filter(is_allowed).ok_or_else(|| {
            Error::denied(
                format!("{role}_uri is not under an allowed origin"),
                format!("This lab's image_origins are: {}.", settings.image_origins.join(", ")),
            )
        })?;
        names::path(&format!("the path of {role}_uri"), url.path())?;
        Ok(Self { role, uri: url.into(), is_url: true, sha256 })
    }

    pub fn check(&self, found: &str) -> Result<(), Error> {
        match &self.sha256 {
            Some(wanted) if wanted != found => {
                let message =
                    format!("the {} image has the SHA-256 {found}, not {wanted}", self.role);
                Err(Error::new(
                    Code::Conflict,
                    message,
                    "The board was not touched. Check the file and the checksum.",
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn fetch_program(&self) -> Program {
        match self.is_url {
            true => Program::new([
                "curl",
                "-qsSfg",
                "--proto",
                "=http,https,ftp",
                "--connect-timeout",
                "20",
                "--speed-time",
                "120",
                "--speed-limit",
                "1",
                "--write-out",
                "%{stderr}%{redirect_url}",
                "--url",
                &self.uri,
            ]),
            false => Program::new(["cat", &self.uri]),
        }
    }

    /// Only a disk image is unpacked: the board takes the others as they are.
    pub fn decompressor(&self) -> Option<Program> {
        let name = self.uri.split('?').next().filter(|_| self.role == "rootfs")?;
        DECOMPRESSORS
            .iter()
            .find(|(ending, _)| name.ends_with(ending))
            .map(|(_, program)| Program::new([program, "-dc"]))
    }

    async fn open(&self, lab: &Lab, caller: &str) -> Result<File, Error> {
        let opened = lab.helper.open(PathBuf::from(&self.uri), names::caller(caller)?).await;
        opened
            .map(|fd| File::from_std(fd.into()))
            .map_err(|error| Error::not_found(error.message, error.hint))
    }

    /// The size and the digest, where they are at hand.
    pub async fn measure(&self, request: Request<'_>) -> Result<Option<(u64, String)>, Error> {
        if self.is_url {
            return Ok(None);
        }
        let file = self.open(request.lab, request.caller()).await?;
        let is_small =
            file.metadata().await.is_ok_and(|file| file.len() <= LARGEST_HASHED_IN_A_PREVIEW);
        if is_small { copy(file, tokio::io::sink(), u64::MAX).await.map(Some) } else { Ok(None) }
    }

    /// Returns the size and the digest of the file as it was given.
    pub async fn stage(
        &self,
        lab: &Lab,
        caller: &str,
        target: &Path,
    ) -> Result<(u64, String), Error> {
        let most = lab.settings.max_image_bytes.unwrap_or(32 << 30);
        let create = async || File::create(target).await.map_err(cannot_copy);
        let (bytes, sha256) = if self.is_url {
            let file = create().await?;
            let (copied, output) = lab
                .helper
                .feed(&self.fetch_program(), None, |stream| copy(stream, file, most))
                .await?;
            let is_redirect = output.status == 0 && !output.stderr.is_empty();
            output.success("the download")?;
            if is_redirect {
                return Err(Error::denied(
                    "the server redirected the download",
                    "Give the final URL, under an allowed origin.",
                ));
            }
            copied
        } else {
            copy(self.open(lab, caller).await?, create().await?, most).await?
        };
        self.check(&sha256)?;
        if bytes == 0 {
            return Err(Error::invalid(
                format!("the {} image is empty", self.role),
                "Check the file.",
            ));
        }
        if let Some(program) = self.decompressor() {
            let packed = std::fs::File::open(target)
                .and_then(|file| std::fs::remove_file(target).map(|()| file))
                .map_err(cannot_copy)?;
            let file = create().await?;
            lab.helper
                .feed(&program, Some(packed.as_fd()), |stream| copy(stream, file, most))
                .await?
                .1
                .success("unpacking")?;
        }
        Ok((bytes, sha256))
    }
}

pub fn cannot_copy(cause: std::io::Error) -> Error {
    Error::unavailable(
        format!("cannot copy an image: {cause}"),
        "Ask the administrator to check the lab's disk.",
    )
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    most: u64,
) -> Result<(u64, String), Error> {
    let (mut buffer, mut digest, mut total) = (vec![0; 1 << 20], Sha256::new(), 0);
    while let length @ 1.. = from.read(&mut buffer).await.map_err(cannot_copy)? {
        total += length as u64;
        if total > most {
            return Err(Error::too_large(
                format!("the image is over max_image_bytes ({most})"),
                "Use a smaller one.",
            ));
        }
        digest.update(&buffer[..length]);
        to.write_all(&buffer[..length]).await.map_err(cannot_copy)?;
    }
    to.flush().await.map_err(cannot_copy)?;
    Ok((total, hex::encode(digest.finalize())))
}
