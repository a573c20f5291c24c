-- A run log of version 1. Its last run has a task and a refusal.
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE runs (serial INTEGER PRIMARY KEY, started_ms INTEGER, duration_ns INTEGER, cpu_ns INTEGER, ram_used INTEGER, fuel_consumed INTEGER, retries INTEGER, run_id TEXT, parent_id TEXT, task_name TEXT, source TEXT, language TEXT, engine TEXT, error_type TEXT, message TEXT, host_requests TEXT, denials TEXT);
INSERT INTO "runs" VALUES(1,1798542820130,205900768,3313313,786432,625212,0,'2af6fdf91674bca9455de14492503320',NULL,'main','main.py','python','wasm',NULL,NULL,'{"kind":"tool","name":"pay","amount":"1.25","merchant":"acme","duration_ms":62.167,"error":null}',NULL);
INSERT INTO "runs" VALUES(2,1798542823357,142262237,3354294,786432,625351,0,'87a15b644edea70cfd70c4f8c42a23f8',NULL,'main','main.py','python','wasm',NULL,NULL,'{"kind":"tool","name":"pay","amount":"3.00","merchant":"acme","duration_ms":42.593,"error":null}',NULL);
INSERT INTO "runs" VALUES(3,1798542824019,81897973,2972715,786432,392430,0,'56aa872b3b968a73f10187dd4602a859',NULL,'main','main.py','python','wasm',NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(4,1798542824556,56506022,286388,65536,13,0,'f11c673082719873ea1b3b232e2f2b8b',NULL,'main','main.wasm','wasm','wasm',NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(5,1798542824737,36546667,4037855,786432,2018880,0,'08c36484348f72bcecd0f7aedfe297e2','141a746c83f4c0c874ac8fc5b93abd47','half','main.py','python','wasm','task_error','division by zero',NULL,NULL);
INSERT INTO "runs" VALUES(6,1798542824705,95565018,11631014,786432,6270152,0,'141a746c83f4c0c874ac8fc5b93abd47',NULL,'main','main.py','python','wasm','denied','the tool absent was not granted',NULL,'{"kind":"tool","name":"absent","message":"the tool absent was not granted","hint":"declare it in a policy, and name that with --policy"}');
CREATE INDEX tasks ON runs (parent_id) WHERE parent_id IS NOT NULL;
COMMIT;
