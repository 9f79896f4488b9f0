//! A serial port on this host.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::sys::termios::{self, BaudRate, ControlFlags, SetArg};

pub fn open(path: &Path, baud: u32) -> std::io::Result<OwnedFd> {
    use BaudRate::*;
    let rates = [
        (9600, B9600),
        (19_200, B19200),
        (38_400, B38400),
        (57_600, B57600),
        (115_200, B115200),
        (230_400, B230400),
        (460_800, B460800),
        (921_600, B921600),
        (1_500_000, B1500000),
    ];
    let (_, rate) = rates
        .into_iter()
        .find(|(known, _)| *known == baud)
        .ok_or(std::io::Error::other(format!("{baud} is not a baud rate")))?;
    let tty = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK)
        .open(path)?;
    let mut mode = termios::tcgetattr(&tty)?;
    termios::cfmakeraw(&mut mode);
    termios::cfsetspeed(&mut mode, rate)?;
    mode.control_flags |= ControlFlags::CLOCAL | ControlFlags::CREAD;
    termios::tcsetattr(&tty, SetArg::TCSANOW, &mode)?;
    // What came before is an earlier holder's.
    termios::tcflush(&tty, termios::FlushArg::TCIOFLUSH)?;
    Ok(tty.into())
}
