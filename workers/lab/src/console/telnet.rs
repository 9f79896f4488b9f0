//! Drops ser2net's negotiation from a console's output. It works without an answer.

#[derive(Clone, Copy)]
pub enum Telnet {
    Data,
    Command,
    Option,
    Subnegotiation { after_escape: bool },
}

impl Telnet {
    pub fn passes(&mut self, byte: u8) -> bool {
        const ESCAPE: u8 = 255;
        let (next, is_data) = match (*self, byte) {
            (Self::Data, ESCAPE) => (Self::Command, false),
            (Self::Data, _) | (Self::Command, ESCAPE) => (Self::Data, true),
            (Self::Command, 251..=254) => (Self::Option, false),
            (Self::Command, 250) => (Self::Subnegotiation { after_escape: false }, false),
            (Self::Command | Self::Option, _)
            | (Self::Subnegotiation { after_escape: true }, 240) => (Self::Data, false),
            (Self::Subnegotiation { after_escape }, _) => {
                (Self::Subnegotiation { after_escape: byte == ESCAPE && !after_escape }, false)
            }
        };
        *self = next;
        is_data
    }
}
