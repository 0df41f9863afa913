BEGIN TRANSACTION;
CREATE TABLE essessey_conversations (
	"key" VARCHAR(64) NOT NULL, 
	owner VARCHAR(64) NOT NULL, 
	summary TEXT NOT NULL, 
	updated BIGINT NOT NULL, 
	head INTEGER NOT NULL, 
	claim VARCHAR(32), 
	claim_expires DOUBLE, 
	PRIMARY KEY ("key")
);
INSERT INTO "essessey_conversations" VALUES('af2bdbe1aa9b6ec1e2ade1d694f41fc71a831d0268e9891562113d8a62add1bf','49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1','{"thread_id":"sample","title":"Book room 7\u0000"}',1798552061320456,6,'beddafa1e3fbee55a1dd4a157522be35',1.7985520623330080509e+09);
CREATE TABLE essessey_format (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "essessey_format" VALUES(1);
CREATE TABLE essessey_items (
	"key" VARCHAR(64) NOT NULL, 
	number INTEGER NOT NULL, 
	parent INTEGER NOT NULL, 
	claim VARCHAR(32), 
	body TEXT NOT NULL, 
	PRIMARY KEY ("key", number)
);
INSERT INTO "essessey_items" VALUES('af2bdbe1aa9b6ec1e2ade1d694f41fc71a831d0268e9891562113d8a62add1bf',1,0,NULL,'{"format":1,"role":"user","id":"first","parts":["Book room 7\u0000",{"media_type":"image/png","data":"iVBORw==","url":"","name":"room.png"}]}');
INSERT INTO "essessey_items" VALUES('af2bdbe1aa9b6ec1e2ade1d694f41fc71a831d0268e9891562113d8a62add1bf',2,1,'7efc1236f5c9b305c156253efdadf576','{"format":1,"id":"msg_37f12bd671adab00419e6ecf","model":"","stop_reason":"end_turn","error":null,"output_tokens":0,"input_tokens":null,"next_index":1,"usages":[],"parts":[{"part":"block","index":0,"type":"text","text":"No.","id":"","name":"","is_error":false,"media_type":"","is_json":false}]}');
INSERT INTO "essessey_items" VALUES('af2bdbe1aa9b6ec1e2ade1d694f41fc71a831d0268e9891562113d8a62add1bf',3,1,'fb7bd7b488e4794f55c7856d8147c9cf','{"format":1,"id":"msg_5227ff0685c0b9b826851fb2","model":"","stop_reason":"tool_use","error":null,"output_tokens":0,"input_tokens":null,"next_index":2,"usages":[],"parts":[{"part":"block","index":0,"type":"text","text":"Room #?","id":"","name":"","is_error":false,"media_type":"","is_json":false},{"part":"block","index":1,"type":"tool_use","text":"{}","id":"a","name":"book","is_error":false,"media_type":"","is_json":false},{"part":"approval","id":"0fdec0ff6baddf365839c3c19fceb39bd265ef18d7ce582de9c344599b1923ea","call_id":"a","approved":null,"reason":""},{"part":"provider_data","kind":"essessey_original","data":{"format":1,"id":"","model":"","stop_reason":null,"error":null,"output_tokens":0,"input_tokens":null,"next_index":0,"usages":[],"parts":[{"part":"block","index":0,"type":"text","text":"Room 7?","id":"","name":"","is_error":false,"media_type":"","is_json":false},{"part":"block","index":1,"type":"tool_use","text":"{}","id":"a","name":"book","is_error":false,"media_type":"","is_json":false}]},"format":"","repeats":[],"block":null}]}');
INSERT INTO "essessey_items" VALUES('af2bdbe1aa9b6ec1e2ade1d694f41fc71a831d0268e9891562113d8a62add1bf',4,3,NULL,'{"format":1,"id":"msg_5227ff0685c0b9b826851fb2","model":"","stop_reason":null,"error":null,"output_tokens":0,"input_tokens":null,"next_index":0,"usages":[],"parts":[{"part":"approval","id":"0fdec0ff6baddf365839c3c19fceb39bd265ef18d7ce582de9c344599b1923ea","call_id":"a","approved":true,"reason":""}]}');
INSERT INTO "essessey_items" VALUES('af2bdbe1aa9b6ec1e2ade1d694f41fc71a831d0268e9891562113d8a62add1bf',5,4,'5706a68fedaa07fb12998977570e5521','{"format":1,"id":"msg_5227ff0685c0b9b826851fb2","model":"","stop_reason":"end_turn","error":null,"output_tokens":0,"input_tokens":null,"next_index":2,"usages":[],"parts":[{"part":"approval","id":"0fdec0ff6baddf365839c3c19fceb39bd265ef18d7ce582de9c344599b1923ea","call_id":"a","approved":true,"reason":""},{"part":"block","index":0,"type":"tool_result","text":"ok","id":"a","name":"","is_error":false,"media_type":"","is_json":false},{"part":"block","index":1,"type":"text","text":"Booked #.","id":"","name":"","is_error":false,"media_type":"","is_json":false},{"part":"provider_data","kind":"essessey_original","data":{"format":1,"id":"","model":"","stop_reason":null,"error":null,"output_tokens":0,"input_tokens":null,"next_index":0,"usages":[],"parts":[{"part":"block","index":0,"type":"tool_result","text":"ok","id":"a","name":"","is_error":false,"media_type":"","is_json":false}]},"format":"","repeats":[],"block":null},{"part":"provider_data","kind":"essessey_original","data":{"format":1,"id":"","model":"","stop_reason":null,"error":null,"output_tokens":0,"input_tokens":null,"next_index":0,"usages":[],"parts":[{"part":"block","index":0,"type":"text","text":"Booked 7.","id":"","name":"","is_error":false,"media_type":"","is_json":false}]},"format":"","repeats":[],"block":null}]}');
INSERT INTO "essessey_items" VALUES('af2bdbe1aa9b6ec1e2ade1d694f41fc71a831d0268e9891562113d8a62add1bf',6,5,NULL,'{"format":1,"role":"user","id":"u0","parts":["Pay"]}');
CREATE TABLE essessey_steps (
	"key" VARCHAR(64) NOT NULL, 
	number INTEGER NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY ("key", number)
);
INSERT INTO "essessey_steps" VALUES('af2bdbe1aa9b6ec1e2ade1d694f41fc71a831d0268e9891562113d8a62add1bf',1,'{"new_parts":[{"part":"block","index":0,"type":"text","text":"Paying.","id":"","name":"","is_error":false,"media_type":"","is_json":false},{"part":"block","index":1,"type":"tool_use","text":"{}","id":"b","name":"pay","is_error":false,"media_type":"","is_json":false},{"part":"block","index":2,"type":"tool_result","text":"This call was interrupted. It may have run, and is not run again.","id":"b","name":"","is_error":true,"media_type":"","is_json":false}],"turn":{"format":1,"id":"msg_4574fbdb160984cbfb2ebbd2","model":"","stop_reason":null,"error":"The response could not be completed.","output_tokens":0,"input_tokens":null,"next_index":3,"usages":[],"parts":[0,1,2]}}');
CREATE INDEX essessey_conversations_by_owner ON essessey_conversations (owner, updated, "key");
COMMIT;
