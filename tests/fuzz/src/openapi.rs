//! Whatever a document says, its tools have names that clients take, and its requests stay under
//! the base URL. Each argument gets the document's `x-value`.

use bulkhead_ipc::Object;
use bulkhead_openapi::Document;
use bulkhead_rest::parsers::{Api, Auth, Selection, build, tools};
use bulkhead_upstream::Url;

pub fn check(input: &[u8]) {
    let Ok(document) = Document::parse(input) else { return };
    let value = document.root["x-value"].clone();
    let Ok(api) = Api::new(document, &Selection::default(), &Auth::None) else { return };
    let base = Url::parse("http://127.0.0.1:1/base/").unwrap();
    for tool in tools(&api) {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        assert!((1..=40).contains(&tool.name.len()) && tool.name.chars().all(is_plain));
        let given =
            Object::from_iter(tool.arguments().map(|(name, _)| (name.clone(), value.clone())));
        let request =
            api.find(&tool.name).and_then(|endpoint| build(&base, &api, endpoint, &given));
        if let Ok(request) = request {
            assert!(request.url().as_str().starts_with(base.as_str()), "{}", request.url());
            assert!(request.url().fragment().is_none());
        }
    }
}
