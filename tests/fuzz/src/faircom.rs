//! The text that FairCom is sent has to be what was judged, and an order only a list of columns.

use bulkhead_faircom::parsers::{Statement, checked_order, refuse_limits};

pub fn check(input: &[u8]) {
    let Ok(sql) = str::from_utf8(input) else { return };
    if let Ok(order) = checked_order(sql) {
        let ordered = Statement::parse(&format!("SELECT 1 ORDER BY {order}"));
        assert!(ordered.is_err() || order.contains('"') || !order.contains(['(', ';', '\'']));
    }
    let Ok(statement) = Statement::parse(sql) else { return };
    assert!(statement.tokens.comments.is_empty());
    let again = Statement::parse(&statement.text).unwrap();
    assert_eq!((again.kind, again.side_effect(0)), (statement.kind, statement.side_effect(0)));
    assert_eq!(again.pieces().len(), statement.pieces().len());

    // The plainest reading of quotes has to find no comment and no second statement either.
    let (mut quote, mut bare) = (None, String::new());
    for c in statement.text.chars() {
        match quote {
            Some(open) if c == open => quote = None,
            Some(_) => {}
            None => {
                quote = Some(c).filter(|c| "'\"".contains(*c));
                bare.push(c);
            }
        }
    }
    assert!(quote.is_none() && !["--", "/*", ";"].iter().any(|mark| bare.contains(mark)));

    let fix = refuse_limits(&statement).err().map(|error| error.details["suggested_fix"].clone());
    if let Some(fix) = fix.as_ref().and_then(|fix| fix.as_str()) {
        assert!(refuse_limits(&Statement::parse(fix).unwrap()).is_ok());
    }
}
