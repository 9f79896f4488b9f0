//! Paths of relations, such as `invoice.customer.country`, as joins that never multiply rows.

use bulkhead_ipc::Error;

use super::field::{Field, Origin};
use super::relations::Relation;
use super::shape::Shape;
use crate::fault::Fault;
use crate::schema::{self, Table, quoted};
use crate::session::Session;

const MOST_JOINS: usize = 24;

#[derive(Default)]
pub struct Joins(Vec<Join>);

/// A subquery that renames its columns, so that no name in a configured column becomes ambiguous.
/// SQLite flattens it.
struct Join {
    /// The SQL of the key that leads here.
    from: String,
    condition: String,
    shape: Shape,
    /// SQL over its own table, with the alias `t`.
    columns: Vec<String>,
}

impl Joins {
    pub fn follow(
        &mut self,
        session: &Session,
        tables: &[Table],
        start: &Shape,
        path: &str,
    ) -> Result<Field, Fault> {
        let (mut at, mut rest): (Option<usize>, _) = (None, path);
        loop {
            let here = at.map_or(start, |place| &self.0[place].shape);
            if let Some((place, field)) = at.zip(here.find(rest)) {
                let mut field = Field { name: path.to_owned(), ..field.clone() };
                field.stored = self.carry_out(place, field.stored);
                if let Origin::Label(lookup) = &mut field.origin {
                    lookup.key_field.insert_str(0, &path[..path.len() - rest.len()]);
                }
                return Ok(field);
            }
            let (hop, tail) = rest.split_once('.').ok_or_else(|| here.lacks_column(rest))?;
            rest = tail;
            match here.relation(hop).cloned() {
                Some(relation) => at = Some(self.join(session, tables, at, &relation)?),
                // As SQL would have it: `orders.total`.
                None if at.is_none() && hop.eq_ignore_ascii_case(&start.table) => {
                    if let Some(field) = start.find(rest) {
                        return Ok(field.clone());
                    }
                }
                None => return Err(here.lacks_relation(hop).into()),
            }
        }
    }

    /// Returns the join's place.
    fn join(
        &mut self,
        session: &Session,
        tables: &[Table],
        at: Option<usize>,
        relation: &Relation,
    ) -> Result<usize, Fault> {
        let own = format!("t.{}", quoted(&relation.column));
        let from = at.map_or(own.clone(), |place| self.carry_out(place, own));
        if let Some(place) = self.0.iter().position(|join| join.from == from) {
            return Ok(place);
        }
        if self.0.len() == MOST_JOINS {
            return Err(Error::too_large(
                format!("a call may follow {MOST_JOINS} relations"),
                "Use fewer paths.",
            )
            .into());
        }
        let shape = Shape::of(session, schema::find(tables, &relation.table)?, tables)?;
        let place = self.0.len();
        let condition =
            format!("{} = {}", outer_name(place, 0), comparable(session, &shape, relation, &from)?);
        let columns = vec![format!("t.{}", quoted(&relation.references))];
        self.0.push(Join { from, condition, shape, columns });
        Ok(place)
    }

    /// Returns the name by which the outer query has it.
    fn carry_out(&mut self, place: usize, sql: String) -> String {
        let columns = &mut self.0[place].columns;
        let known = columns.iter().position(|known| *known == sql);
        let number = known.unwrap_or_else(|| {
            columns.push(sql);
            columns.len() - 1
        });
        outer_name(place, number)
    }

    pub fn sql(&self) -> String {
        let one = |(place, join): (usize, &Join)| {
            let columns = join
                .columns
                .iter()
                .enumerate()
                .map(|(number, sql)| format!("{sql} AS {}", outer_name(place, number)));
            format!(
                " LEFT JOIN (SELECT {} FROM {} AS t) ON {}",
                Vec::from_iter(columns).join(", "),
                quoted(&join.shape.table),
                join.condition
            )
        };
        self.0.iter().enumerate().map(one).collect()
    }
}

fn outer_name(place: usize, number: usize) -> String {
    format!("[path {place}.{number}]")
}

/// The key has to be compared as its own index compares it, or both '1' and '01' could equal 1.
fn comparable(
    session: &Session,
    target: &Shape,
    relation: &Relation,
    from: &str,
) -> Result<String, Fault> {
    let key = target.exactly(&relation.references).and_then(Field::home);
    if key.is_some_and(|key| key.declared.is_number) {
        return Ok(from.to_owned());
    }
    let sql = r#"SELECT x.coll FROM pragma_index_list(?1) AS i, pragma_index_xinfo(i.name) AS x
        WHERE i."unique" AND NOT i.partial AND x.key
        GROUP BY i.name HAVING count(*) = 1 AND x.name = ?2 COLLATE NOCASE"#;
    let collation = session
        .inspect(sql, [&target.table, &relation.references], |row| schema::text(row, 0))?
        .pop();
    Ok(format!(
        "+{from} {}",
        collation.map(|name| format!("COLLATE {}", quoted(&name))).unwrap_or_default()
    ))
}
