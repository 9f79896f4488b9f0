//! "Did you mean", for names of tools, arguments, settings, tables and columns.

const LONGEST_NAME: usize = 200;

/// Up to three of `known` that resemble `wanted`, best first.
pub fn nearest<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    if wanted.len() > LONGEST_NAME {
        return Vec::new();
    }
    let wanted = wanted.trim().to_lowercase();
    let mut scored: Vec<(f64, &str)> = known
        .into_iter()
        .filter(|name| name.len() <= LONGEST_NAME)
        .map(|name| (likeness(&wanted, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.dedup();
    scored.into_iter().take(3).map(|(_, name)| name).collect()
}

fn likeness(wanted: &str, name: &str) -> f64 {
    let spelling = strsim::normalized_damerau_levenshtein(wanted, name);
    let is_part = wanted.len() >= 3 && name.contains(wanted);
    if is_part { spelling.max(0.6) } else { spelling }
}

/// A hint that offers the nearest names, or `otherwise` if none is near.
pub fn hint<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    match nearest(wanted, known).join(" or ") {
        names if names.is_empty() => otherwise.to_owned(),
        names => format!("Did you mean {names}?"),
    }
}
