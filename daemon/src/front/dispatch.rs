//! A call of a dispatcher becomes a call of the unlisted tool that it names, and is judged as that.

use bulkhead_ipc::{Error, Form, Object, Risk, clipped};

use super::arguments;
use super::calls::Asking;
use super::catalogue::Target;

impl Asking<'_> {
    /// Changes the entry and the arguments, unless it fails.
    pub(super) fn dispatch(&mut self, given: &mut Object) -> Result<(), Error> {
        let (Form::Dispatcher, Target::Worker { source, flags }) =
            (&self.entry.tool.form, &self.entry.target)
        else {
            return Ok(());
        };
        self.judge()?;
        let mut outer = arguments::check(self.entry.name(), &self.entry.tool, given.clone())?;
        outer.extend(self.entry.fixed.clone());
        let name = outer.get("operation").and_then(|name| name.as_str()).unwrap_or_default();
        let found = self.current.catalogue.find(&format!("{}{name}", source.settings.prefix));
        let entry = found.filter(|entry| {
            entry.tool.form == Form::Unlisted && entry.source_name() == self.entry.source_name()
        });
        let entry = entry.ok_or_else(|| {
            Error::not_found(
                format!("there is no operation {}", clipped(name, 100)),
                "Search for its name.",
            )
        })?;
        if (entry.tool.risk == Risk::Read) != (self.entry.tool.risk == Risk::Read) {
            let (does, kind) = if entry.tool.risk == Risk::Read {
                ("only reads", "reads")
            } else {
                ("changes something", "writes")
            };
            return Err(Error::invalid(
                format!("{name} {does}"),
                format!("Use the tool for {kind}."),
            ));
        }
        let mut inner =
            outer.get("arguments").and_then(|inner| inner.as_object()).cloned().unwrap_or_default();
        if let (Some(from), Target::Worker { flags: Some(to), .. }) = (flags, &entry.target) {
            from.carry(&outer, to, &mut inner);
        }
        (self.entry, *given) = (entry, inner);
        Ok(())
    }
}
