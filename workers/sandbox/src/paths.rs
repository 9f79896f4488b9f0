//! Landlock: of all that the kernel can refuse, only the stated paths and ports are allowed.

use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, LandlockStatus, NetPort, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, make_bitflags, path_beneath_rules,
};

use crate::{Programs, Rights};

const READING: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});

/// Neither running what was written, nor making devices.
fn writing(abi: ABI) -> BitFlags<AccessFs> {
    AccessFs::from_all(abi) & !(AccessFs::Execute | AccessFs::MakeChar | AccessFs::MakeBlock)
}

/// Returns the ABI that is in force, or `None` if the kernel has no Landlock.
pub(crate) fn restrict(rights: &Rights, abi: ABI) -> Result<Option<u8>, RulesetError> {
    match restrict_at(rights, abi) {
        // Some RHEL 9 kernels claim ABI 6 and then refuse its signal scope.
        Err(RulesetError::CreateRuleset(_)) if abi >= ABI::V6 => restrict_at(rights, ABI::V5),
        outcome => outcome,
    }
}

fn restrict_at(rights: &Rights, abi: ABI) -> Result<Option<u8>, RulesetError> {
    let ports = rights.tcp_ports().filter(|_| abi >= ABI::V4);
    let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
    if ports.is_some() {
        ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
    }
    if abi >= ABI::V6 {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let ports = ports
        .into_iter()
        .flatten()
        .map(|port| Ok::<_, RulesetError>(NetPort::new(port, AccessNet::ConnectTcp)));
    let (devices, null) =
        (rights.devices.iter(), rights.programs.as_ref().map(|_| PathBuf::from("/dev/null")));
    // A path that does not exist gets no rule.
    let status = (ruleset.create()?.add_rules(ports)?)
        .add_rules(path_beneath_rules(rights.readable(), READING))?
        .add_rules(path_beneath_rules(&rights.write, writing(abi)))?
        .add_rules(path_beneath_rules(
            devices.chain(&null),
            (READING | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev)
                & AccessFs::from_all(abi),
        ))?
        .add_rules(path_beneath_rules(
            rights.programs.iter().flat_map(Programs::executable),
            READING | AccessFs::Execute,
        ))?
        .restrict_self()?;
    Ok(match status.landlock {
        LandlockStatus::Available { effective_abi, .. }
            if status.ruleset != RulesetStatus::NotEnforced =>
        {
            Some(effective_abi.min(abi) as u8)
        }
        _ => None,
    })
}
