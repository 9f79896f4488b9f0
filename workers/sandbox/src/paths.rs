//! Landlock: everything that the kernel can refuse is refused.

use landlock::{
    ABI, Access, AccessFs, AccessNet, LandlockStatus, Ruleset, RulesetAttr, RulesetError,
    RulesetStatus, Scope,
};

use crate::Rights;

/// Returns the ABI that is in force, or `None` if the kernel has no Landlock.
pub(crate) fn restrict(rights: &Rights, abi: ABI) -> Result<Option<u8>, RulesetError> {
    match restrict_at(rights, abi) {
        // Some RHEL 9 kernels claim ABI 6 and then refuse its signal scope.
        Err(RulesetError::CreateRuleset(_)) if abi >= ABI::V6 => restrict_at(rights, ABI::V5),
        outcome => outcome,
    }
}

fn restrict_at(_rights: &Rights, abi: ABI) -> Result<Option<u8>, RulesetError> {
    let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
    if abi >= ABI::V4 {
        ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
    }
    if abi >= ABI::V6 {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let status = ruleset.create()?.restrict_self()?;
    Ok(match status.landlock {
        LandlockStatus::Available { effective_abi, .. }
            if status.ruleset != RulesetStatus::NotEnforced =>
        {
            Some(effective_abi.min(abi) as u8)
        }
        _ => None,
    })
}
