//! Which columns refer to other tables, and what stands for a row there. No large table is scanned.

use bulkhead_ipc::Error;
use serde::Serialize;

use super::{by_name, settings_of};
use crate::fault::Fault;
use crate::schema::{self, Column, Table, quoted};
use crate::session::Session;

/// A larger table needs a unique index to be a target.
const LARGEST_UNINDEXED: i64 = 10_000;
const SAMPLE_ROWS: i64 = 1000;
/// Real data has orphans.
const LEAST_FIT: f64 = 0.9;

/// The best first. Each may also follow the name of its table, as in `ProductName`.
const LABEL_NAMES: &[&str] = &[
    "name",
    "title",
    "label",
    "username",
    "displayname",
    "fullname",
    "companyname",
    "shortname",
    "nickname",
    "login",
    "subject",
    "headline",
    "caption",
    "slug",
    "hostname",
    "filename",
];
const FIRST_NAMES: &[&str] = &["firstname", "givenname", "forename", "fname"];
const LAST_NAMES: &[&str] = &["lastname", "familyname", "surname", "lname"];

#[derive(Clone, Serialize)]
pub struct Relation {
    pub column: String,
    pub table: String,
    pub references: String,
    /// `declared`, `inferred` or `configured`.
    pub origin: &'static str,
    /// Its name in a path.
    pub path: String,
    /// The field that has its label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_by: Option<String>,
    /// SQL over the target's columns.
    #[serde(skip)]
    pub label: Option<String>,
}

/// A column that another may refer to.
struct Target {
    table: String,
    key: String,
    /// All of its table's, hidden or not.
    columns: Vec<Column>,
}

pub fn of(session: &Session, table: &str, tables: &[Table]) -> Result<Vec<Relation>, Fault> {
    let declared = schema::foreign_keys(session, table)?;
    let mut relations = Vec::new();
    for Column { name: column, .. } in schema::columns(session, table)? {
        let configured =
            settings_of(session, table).and_then(|settings| by_name(&settings.relations, &column));
        let key = declared
            .iter()
            .find(|key| key.columns.iter().any(|own| own.eq_ignore_ascii_case(&column)));
        let (target, origin) = match (configured, key) {
            (Some(target), _) => (named(session, target.trim(), tables)?, "configured"),
            (_, Some(key)) => {
                let exists = tables.iter().any(|other| other.name.eq_ignore_ascii_case(&key.table));
                let single = key.references[0].clone().filter(|_| exists && key.columns.len() == 1);
                let target = single.map(|references| Target::new(session, &key.table, references));
                (target.transpose()?, "declared")
            }
            _ => (inferred(session, table, &column, tables)?, "inferred"),
        };
        let Some(target) = target else { continue };
        if origin == "inferred" || target.is_unique(session)? {
            let (label, Target { table, key, .. }) = (target.label(session), target);
            let path = stem(&column).unwrap_or(&column).to_owned();
            relations.push(Relation {
                column,
                table,
                references: key,
                origin,
                path,
                group_by: None,
                label,
            });
        } else if configured.is_some() {
            let hint = "Have the administrator give it a unique index, or correct `relations`.";
            return Err(Error::invalid(
                format!("{}.{} is not known to be unique", target.table, target.key),
                hint,
            )
            .into());
        }
    }
    Ok(relations)
}

/// `sex_id` and `GenreId` have the stems `sex` and `Genre`; `paid` has none.
pub fn stem(column: &str) -> Option<&str> {
    let endings = ["_id", "_ID", "_Id", " id", " ID", "Id", "ID"];
    endings
        .iter()
        .find_map(|ending| column.strip_suffix(ending))
        .map(str::trim)
        .filter(|stem| !stem.is_empty())
}

pub fn folded(name: &str) -> String {
    folded_chars(name).collect()
}

fn folded_chars(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !matches!(c, '_' | ' ')).flat_map(char::to_lowercase)
}

fn named(session: &Session, target: &str, tables: &[Table]) -> Result<Option<Target>, Fault> {
    let Some((table, column)) = target.rsplit_once('.') else {
        let refusal = Error::invalid(
            "an entry of `relations` is not Table.column",
            "Have the administrator correct it.",
        );
        return if target.is_empty() { Ok(None) } else { Err(refusal.into()) };
    };
    if !session.shows(table, column) {
        return Ok(None);
    }
    Target::new(session, &schema::find(tables, table)?.name, column.to_owned()).map(Some)
}

/// Its target is known to be unique.
fn inferred(
    session: &Session,
    table: &str,
    column: &str,
    tables: &[Table],
) -> Result<Option<Target>, Fault> {
    let Some(one) = stem(column).map(folded) else { return Ok(None) };
    let names =
        [format!("{one}s"), format!("{one}es"), format!("{}ies", one.trim_end_matches('y')), one];
    let is_plain =
        |name: &str| tables.iter().any(|known| known.name == name && known.kind == "table");
    let is_named =
        |other: &&Table| names.iter().any(|name| folded_chars(&other.name).eq(name.chars()));
    let candidates = Vec::from_iter(tables.iter().filter(is_named));
    let [Table { name: target, .. }] = candidates[..] else { return Ok(None) };
    if target == table || !is_plain(target) || !is_plain(table) {
        return Ok(None);
    }
    let columns = schema::all_columns(session, target)?;
    let shown = || columns.iter().map(|key| &key.name).filter(|key| session.shows(target, key));
    let key = [folded(column), "id".to_owned()]
        .iter()
        .find_map(|name| shown().find(|key| folded(key) == *name).cloned());
    let target = match key.map(|key| Target { table: target.clone(), key, columns }) {
        Some(target) if target.is_unique(session)? => target,
        _ => return Ok(None),
    };
    let fit = format!(
        "SELECT avg(coalesce(k IN (SELECT {0} FROM {1}), 0)) FROM (SELECT {2} AS k FROM {3} \
         LIMIT {SAMPLE_ROWS}) WHERE k NOTNULL",
        quoted(&target.key),
        quoted(&target.table),
        quoted(column),
        quoted(table)
    );
    let fit: Option<f64> = session.inspect(&fit, [], |row| row.get(0))?[0];
    Ok(fit.is_none_or(|share| share >= LEAST_FIT).then_some(target))
}

impl Target {
    fn new(session: &Session, table: &str, key: String) -> Result<Self, Fault> {
        Ok(Self { table: table.to_owned(), key, columns: schema::all_columns(session, table)? })
    }

    fn is_unique(&self, session: &Session) -> Result<bool, Fault> {
        let Self { table, key, columns } = self;
        let is_it = |name: &str| name.eq_ignore_ascii_case(key);
        if !columns.iter().any(|known| is_it(&known.name)) {
            return Ok(false);
        }
        let primary = Vec::from_iter(columns.iter().filter(|column| column.primary_key));
        let is_its_index = |index: &schema::Index| {
            index.unique
                && !index.partial
                && matches!(&index.columns[..], [Some(only)] if is_it(only))
        };
        if matches!(primary[..], [only] if is_it(&only.name))
            || schema::indexes(session, table)?.iter().any(is_its_index)
        {
            return Ok(true);
        }
        let sql = format!(
            "SELECT count(*) <= {LARGEST_UNINDEXED} AND count(k) = count(DISTINCT k)
             FROM (SELECT {} AS k FROM {} LIMIT {LARGEST_UNINDEXED} + 1)",
            quoted(key),
            quoted(table)
        );
        Ok(session.inspect(&sql, [], |row| row.get(0))?[0])
    }

    fn label(&self, session: &Session) -> Option<String> {
        let Self { table, key, columns } = self;
        if let Some(label) =
            settings_of(session, table).and_then(|settings| settings.label.as_ref())
        {
            return Some(format!("({label})"));
        }
        let texts = Vec::from_iter(columns.iter().filter(|column| {
            let is_text = column.may_be_text() && !column.is_date();
            is_text && !column.name.eq_ignore_ascii_case(key) && session.shows(table, &column.name)
        }));
        let find = |name: &str| {
            texts
                .iter()
                .find(|column| folded(&column.name) == name)
                .map(|column| quoted(&column.name))
        };
        let thing = folded(stem(key).unwrap_or(table));
        let one = thing.trim_end_matches('s');
        // Django's `shop_category` and `Categories` both hold a category.
        let last_word = folded(table.rsplit('_').next().unwrap_or(table));
        let singular = last_word
            .strip_suffix("ies")
            .map_or(last_word.trim_end_matches('s').to_owned(), |stem| format!("{stem}y"));
        let with_prefix = |word: &str| {
            let prefixes = ["", one, &singular, "z"];
            prefixes.into_iter().find_map(|prefix| find(&format!("{prefix}{word}")))
        };
        let usual = [&thing, one]
            .into_iter()
            .find_map(find)
            .or_else(|| LABEL_NAMES.iter().copied().find_map(with_prefix));
        let person = || {
            let [first, last] =
                [FIRST_NAMES, LAST_NAMES].map(|names| names.iter().copied().find_map(find));
            // Many an account has a user name and nothing else.
            let otherwise = find("username").unwrap_or("NULL".to_owned());
            Some(format!(
                "coalesce(nullif(trim(concat_ws(' ', {}, {})), ''), {otherwise})",
                first?, last?
            ))
        };
        let usual =
            usual.or_else(|| find(&singular)).or_else(|| find(&format!("{singular}description")));
        // In a wider table, the only text is as likely a status or a note.
        let is_lookup = columns.len() == 2;
        person().or(usual).or(texts.first().filter(|_| is_lookup).map(|only| quoted(&only.name)))
    }
}
