//! Under `record.reselect` a record gains marks and a request, and is otherwise the same.

use fastrand::Rng;
use serde_json::Value;
use wal2cdc_core::options::{Format, Given, MAX_EVENT_BYTES, Settings};
use wal2cdc_core::template::reselect::{REQUEST_LABEL, Request};

use super::{encode_case, options, seeds, tables};

fn unmarked(line: &str) -> String {
    let Some((record, request)) = line.rsplit_once('\t') else { return line.to_owned() };
    let request = request.strip_prefix(REQUEST_LABEL).and_then(|rest| rest.strip_suffix('}')).unwrap();
    let request: Request = serde_json::from_str(request).unwrap();
    assert_eq!(record.matches('\t').count(), 2 * request.places.len(), "{line}");
    assert!(record.find('\t') > record.find(",\"value\":"), "{line}");
    format!("{}}}", record.replace('\t', ""))
}

#[test]
fn marks_change_nothing_else() {
    let mut requests = 0;
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let ((json, plain), table) = (options::valid(random), tables::table(random));
        if plain.format != Format::Record {
            continue;
        }
        let mut given: Value = serde_json::from_str(&json).unwrap();
        let option =
            format!(r#"{{"unavailable":true,"nulls":{},"event_key":{}}}"#, random.bool(), random.bool());
        given["record.reselect"] = option.into();
        let marking = Settings::resolve(&Given::from_json(&given.to_string()).unwrap(), "slot").unwrap();
        // The marks count towards the limit.
        let [plain, marked] = [plain, marking].map(|settings| {
            let settings = Settings { max_event_bytes: MAX_EVENT_BYTES, ..settings };
            encode_case(&mut random.clone(), &table, &settings.into()).0
        });
        requests += marked.iter().filter(|line| line.contains('\t')).count();
        assert_eq!(
            Vec::from_iter(marked.iter().map(|line| unmarked(line))),
            plain,
            "seed {seed} with {given}"
        );
    }
    assert!(requests >= seeds().count() / 30, "only {requests} records lack a value");
}
