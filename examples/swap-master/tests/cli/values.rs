//! What arrives, and what is refused.

use std::fs;

use crate::folder::Folder;

/// Through all four pairings.
fn round_trip(lines: &str) -> String {
    let folder = Folder::with(lines);
    for args in ["in.jsonl a.jsonl", "a.jsonl b.sqlite", "b.sqlite c.sqlite", "c.sqlite d.jsonl"] {
        folder.copy(&format!("--table a\"b;-- {args}"));
    }
    folder.read("d.jsonl")
}

#[test]
fn strings_integers_floats_and_nulls_survive_a_round_trip() {
    let values = r#"1 1.0 "1" "1.0" 0 0.0 -0.0 null "" "null" "a\u0000b\n\"é😀" 0.1 5e-324
        9223372036854775807 -9223372036854775808 0.30000000000000004 2.2250738585072014e-308"#;
    let lines: String = values.split_whitespace().map(|v| format!("{{\"v\":{v}}}\n")).collect();
    assert_eq!(round_trip(&lines), lines);
}

#[test]
fn any_float_comes_back_with_the_same_bits() {
    let mut dice = fastrand::Rng::with_seed(1);
    let floats = (0..2000).map(|_| f64::from_bits(dice.u64(..))).filter(|float| float.is_finite());
    let floats: Vec<_> = floats.collect();
    let line = |float| format!("{{\"v\":{float:e}}}\n{{\"v\":{float:.16e}}}\n");
    let back = round_trip(&floats.iter().map(line).collect::<String>());
    let bits = |line: &str| line[5..line.len() - 1].parse::<f64>().unwrap().to_bits();
    assert!(back.lines().map(bits).eq(floats.iter().flat_map(|float| [float.to_bits(); 2])));
}

#[test]
fn any_column_names_survive_a_round_trip() {
    let line = r#"{"id":1,"ID":2,"Id":3,"":4,"a\"b":5,"a\u0000b":6,"a\u0000c":7,"rowid":8,"select":9,"é":10,"É":11,"swap-master:1:\"ID\"":12,"?1":13,"true":14}"#;
    assert_eq!(round_trip(line), format!("{line}\n"));
}

#[test]
fn a_bom_crlf_empty_lines_and_the_order_of_keys_make_no_difference() {
    let saved = "\u{feff}{\"a\":1,\"b\":2}\r\n\r\n  \r\n{ \"b\": 4, \"a\": 3 }";
    assert_eq!(round_trip(saved), "{\"a\":1,\"b\":2}\n{\"a\":3,\"b\":4}\n");
}

#[test]
fn what_only_json_can_hold_passes_to_json_and_is_refused_by_sqlite_with_its_line() {
    for (second, why) in [
        (r#"{"v":true}"#, r#""v" is a boolean"#),
        (r#"{"v":[1,{"x":2}]}"#, r#""v" is a nested value"#),
        (r#"{"v":9223372036854775808}"#, r#""v" is an integer beyond 64 bits"#),
        (r#"{"v":9007199254740993.0}"#, r#""v" is a number that"#),
        (r#"{"v":1e999}"#, r#""v" is a number that"#),
        (r#"{"v":1e-999}"#, r#""v" is a number that"#),
        (r#"{"v":"\ud800"}"#, r#""v" is a string with half"#),
        (r#"{"v":1,"w":2}"#, r#"the first row has no key "w""#),
        ("{}", r#"the row lacks ["v"]"#),
    ] {
        let folder = Folder::with(format!("{{\"v\":1}}\n{second}\n"));
        folder.refuses("in.jsonl out.sqlite", &format!("in.jsonl, line 2: {why}"));
        folder.copy("in.jsonl out.jsonl");
        assert_eq!(folder.read("out.jsonl"), folder.read("in.jsonl"));
    }
    Folder::with("").refuses("in.jsonl out.sqlite", "there are no rows");
}

#[test]
fn a_malformed_line_is_refused_with_its_number() {
    for bad in [&b"{\"v\":1,\"v\":2}"[..], b"[1]", b"{\"v\":", b"{} {}", b"{\"v\":\"\xff\"}"] {
        Folder::with([b"{}\n\n", bad].concat()).refuses("in.jsonl out.jsonl", "in.jsonl, line 3");
    }
}

#[test]
fn what_only_sqlite_can_hold_passes_to_sqlite_and_is_refused_by_json_with_its_row() {
    for (value, why) in
        [("x'00ff'", "a BLOB"), ("-9e999", "infinite"), ("CAST(x'ff' AS TEXT)", "text that is not")]
    {
        let folder = Folder::with("");
        let fill = format!("CREATE TABLE data (v); INSERT INTO data VALUES (1), ({value})");
        folder.db("in.sqlite").execute_batch(&fill).unwrap();
        folder.refuses("in.sqlite out.jsonl", &format!("in.sqlite, row 2: \"v\" is {why}"));
        folder.copy("in.sqlite out.sqlite");
        let dump = "SELECT group_concat(typeof(v) || hex(v)) FROM data";
        assert_eq!(folder.query("out.sqlite", dump), folder.query("in.sqlite", dump));
    }
}

#[test]
fn an_empty_table_keeps_its_columns() {
    let folder = Folder::with("");
    folder.db("in.sqlite").execute_batch("CREATE TABLE data (a, b)").unwrap();
    folder.copy("in.sqlite out.sqlite");
    let columns = "SELECT group_concat(name) FROM pragma_table_info('data')";
    assert_eq!(folder.query("out.sqlite", columns), "a,b");
}

#[test]
fn utf16_is_read_and_malformed_utf16_is_refused_with_its_line() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16 = |text: &str| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
        // Long enough for reads to end inside a character.
        let line = format!("{{\"v\":\"\u{fffd}{}\"}}\n", "é😀".repeat(50_000));
        let first = utf16(&format!("\u{feff}{line}"));
        let folder = Folder::with(&first);
        folder.copy("in.jsonl out.jsonl");
        assert!(folder.read("out.jsonl") == line);

        let half_a_pair = |half| [utf16("{\"v\":\""), order(half).into(), utf16("\"}")].concat();
        for bad in [half_a_pair(0xd800), half_a_pair(0xdc00), vec![b'{']] {
            let why = "in.jsonl, line 2: the text is malformed";
            Folder::with([&first[..], &bad].concat()).refuses("in.jsonl out.jsonl", why);
        }
    }
}

#[test]
fn malformed_text_in_a_utf16_database_is_refused_with_its_row() {
    for (encoding, half_a_pair) in [("UTF-16le", [0x00, 0xd8]), ("UTF-16be", [0xd8, 0x00])] {
        let folder = Folder::with("");
        let fill = format!(
            "PRAGMA encoding = '{encoding}'; CREATE TABLE data (n, v);
            INSERT INTO data VALUES (1, 'é😀'), (NULL, '\u{4e4e}a')"
        );
        folder.db("in.sqlite").execute_batch(&fill).unwrap();
        folder.copy("in.sqlite good.jsonl");
        assert!(folder.read("good.jsonl").starts_with("{\"n\":1,\"v\":\"é😀\"}\n"));

        let mut bytes = fs::read(folder.path("in.sqlite")).unwrap();
        let at = bytes.windows(2).rposition(|unit| unit == [0x4e, 0x4e]).unwrap();
        bytes[at..at + 2].copy_from_slice(&half_a_pair);
        fs::write(folder.path("in.sqlite"), bytes).unwrap();
        folder.refuses("in.sqlite out.jsonl", "in.sqlite, row 2: \"v\" is malformed UTF-16");
    }
}
