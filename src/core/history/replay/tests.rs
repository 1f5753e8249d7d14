use super::*;

fn images(before: &str, after: &str) -> Images {
    Images::parse(Some(before), Some(after)).unwrap()
}

/// A step's place in the list is its time and its position. A break is an op, or an alteration as JSON.
fn replayed(images: Images, steps: &[Step], breaks: &[(i64, &str)], moment: i64) -> Answer {
    let made = |&(at, text): &(i64, &str)| {
        let alteration = serde_json::from_str(text).ok();
        let op = if alteration.is_some() { "a" } else { text };
        Break { position: (at as u64, 1), committed_at: at, op: op.into(), alteration }
    };
    let mut replay = Replay::new(images, moment, breaks.iter().map(made).collect(), None);
    (1..)
        .zip(steps)
        .any(|(at, step)| replay.push(&Step { position: (at as u64, 0), committed_at: at, ..*step }));
    replay.finish(&BTreeSet::new())
}

fn shown(answer: Answer, present: Option<&str>) -> String {
    let row = match answer {
        Answer::Row(row) => Ok(row),
        Answer::Present(rewind) => rewind.apply(present.and_then(Image::parse)),
        Answer::CannotTell(obstacle) => Err(obstacle),
    };
    match row {
        Ok(row) => row.map_or("null".into(), |row| row.text()),
        Err(obstacle) => format!("{} at {}", obstacle.what, obstacle.committed_at),
    }
}

const PRESENT: &str = r#"{"big":"present","n":9}"#;

fn answer(images: Images, steps: &[Step], breaks: &[(i64, &str)], moment: i64) -> String {
    shown(replayed(images, steps, breaks, moment), Some(PRESENT))
}

fn step<'a>(op: &'a str, before: Option<&'a str>, after: Option<&'a str>) -> Step<'a> {
    Step { op, before, after, ..Step::default() }
}

type Row = Option<[u8; 3]>;

fn text(row: Row, wanted: impl Fn(usize) -> bool) -> Option<String> {
    let fields = row?
        .into_iter()
        .enumerate()
        .filter(|&(at, _)| wanted(at))
        .map(|(at, value)| format!("\"{at}\":{value}"));
    Some(format!("{{{}}}", fields.collect::<Vec<_>>().join(",")))
}

#[test]
fn it_agrees_with_a_random_history_at_every_moment() {
    let mut random = fastrand::Rng::with_seed(1);
    for (before, after) in [("full", "full"), ("full", "changed"), ("changed", "changed"), ("changed", "key")]
    {
        for _ in 0..200 {
            let mut row = || (random.u8(..4) > 0).then(|| [0, random.u8(..2), random.u8(..2)]);
            let mut states: Vec<Row> = (0..8).map(|_| row()).collect();
            states.dedup();
            let logged = |mode: &str, row: Row, other: Row| {
                let differs = |at: usize| other.zip(row).is_none_or(|(other, row)| other[at] != row[at]);
                text(row, |at| at == 0 || mode == "full" || mode == "changed" && differs(at))
            };
            let texts: Vec<_> = states
                .windows(2)
                .map(|pair| (logged(before, pair[0], pair[1]), logged(after, pair[1], pair[0])))
                .collect();
            let steps: Vec<_> = texts
                .iter()
                .map(|(old, new)| {
                    let op = if old.is_none() { "c" } else { ["u", "d"][usize::from(new.is_none())] };
                    step(op, old.as_deref(), new.as_deref())
                })
                .collect();
            let present = text(states[states.len() - 1], |_| true)
                .and_then(|row| Image::parse(&row))
                .map(|row| row.text());
            for (moment, &state) in states.iter().enumerate() {
                let found =
                    shown(replayed(images(before, after), &steps, &[], moment as i64), present.as_deref());
                assert_eq!(
                    found,
                    text(state, |_| true).unwrap_or("null".into()),
                    "{before} {after} {states:?}"
                );
            }
        }
    }
}

#[test]
fn a_change_of_key_ends_one_row_and_starts_another() {
    let update = step("u", Some(r#"{"id":1}"#), Some(r#"{"id":2}"#));
    let at = |step: Step, moment| answer(images("full", "full"), &[step], &[], moment);
    assert_eq!([0, 1].map(|moment| at(Step { moved_out: true, ..update }, moment)), [r#"{"id":1}"#, "null"]);
    assert_eq!([0, 1].map(|moment| at(Step { moved_in: true, ..update }, moment)), ["null", r#"{"id":2}"#]);
}

#[test]
fn an_unchanged_large_value_comes_from_an_earlier_entry_of_the_same_columns() {
    let update =
        Step { unavailable: Some(r#"["after.big"]"#), ..step("u", None, Some(r#"{"big":"?","n":2}"#)) };
    let steps = [step("c", None, Some(r#"{"big":1e400,"n":1}"#)), update, update];
    assert_eq!(answer(images("none", "full"), &steps, &[], 3), r#"{"big":1e400,"n":2}"#);
    assert_eq!(answer(images("none", "full"), &steps, &[(2, "a")], 3), r#"{"big":"present","n":2}"#);
}

#[test]
fn it_does_not_guess_across_what_logs_no_rows() {
    let (full, update) = (images("full", "full"), step("u", Some(r#"{"n":1}"#), Some(r#"{"n":2}"#)));
    assert_eq!(answer(full, &[step("t", None, None)], &[], 0), "a TRUNCATE, which logs no old rows at 1");
    assert!(answer(full, &[], &[(1, "s")], 0).starts_with("a schema change"));
    assert_eq!(answer(full, &[update], &[(1, "s")], 1), PRESENT);
    assert_eq!(answer(full, &[update], &[(1, "{}")], 1), r#"{"n":2}"#);
    assert_eq!(answer(full, &[update, Step { is_partial: true, ..step("t", None, None) }], &[], 2), PRESENT);
    assert_eq!(answer(images("key", "key"), &[update], &[], 0), "a change whose old row was not logged at 1");
}

#[test]
fn a_row_has_the_columns_of_its_moment() {
    let (full, insert) = (images("full", "full"), step("c", None, Some(r#"{"old":1}"#)));
    let added = r#"{"renamed":{"old":"n"},"added":["big"]}"#;
    let filled = r#"{"renamed":{"old":"n"},"added":["big"],"is_filled":true}"#;
    assert_eq!(answer(full, &[insert], &[(1, added)], 1), r#"{"big":null,"n":1}"#);
    assert_eq!(answer(full, &[insert], &[(1, filled)], 1), r#"{"big":"present","n":1}"#);
    assert_eq!(answer(full, &[], &[(1, filled)], 0), r#"{"old":9}"#);
    let replaced = r#"{"dropped":["n"],"added":["n"]}"#;
    assert!(answer(full, &[], &[(1, replaced)], 0).starts_with("the drop of a column"));
}
