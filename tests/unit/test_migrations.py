from memind_orchestrator.store.migrate import CHECKSUMS

# Add a release's migrations here when it is made.
RELEASED = {
    "001_log.sql": "449d129d0341e17482bf054de20d1ea49ea3eb519563eea062f5706e74498e0d",
    "002_projections.sql": "d07a1430c6acc409bfe483fd0dbbf227260b0879aff12cf91ae7bccf7d0e695c",
    "003_erasure.sql": "91824e591310c006a57d773bf784b14da3bf79706e4cf53d50b7000ef615c29e",
    "004_execution.sql": "dbf03d0f8bc325fa05cca017b8fe702ec1bfb886aab25cb937088e505aa6f0d1",
    "006_audit.sql": "dc4dba109db68cc59c5959f0dcb141c4d5d55071fe6373d089890bdbc2f99c42",
    "012_console.sql": "9ce0cba8ff1bdad02ed761a4d685e53c94a7f3db0b92b722ce96cd7869277ccb",
}


def test_no_released_migration_has_been_edited():
    assert {name: CHECKSUMS.get(name) for name in RELEASED} == RELEASED, "put the change in a new migration"
