from workflow_runs import Project


def test_a_prompt_without_room_for_generation_is_refused_before_any_model_job(tmp_path):
    project = Project.create(tmp_path, steering={"tokens": 510})
    message = project.run_failing("steering")
    assert "everyday.csv, row" in message and "510 more are generated" in message
    assert not list(project.directory.glob("results/_logs/*/*/extract_shard"))
